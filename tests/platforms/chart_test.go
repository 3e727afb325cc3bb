//go:build platforms

package platforms_test

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"shmgc/mountopts"
	. "shmgc/tests/harness"
)

func helm(e *Env) string {
	program := Root() + "/bin/platforms/tools/helm"
	if !exists(program) {
		e.Lacks("Helm (make downloads)")
	}
	return program
}

func render(e *Env, args ...string) *exec.Cmd {
	return Command(0, append([]string{helm(e), "template", "shmgc-watch", Root() + "/" + chart, "--set=image=shmgc:7"}, args...)...)
}

// renderedOptions returns what the daemon makes of the options that the chart gives it.
func renderedOptions(e *Env, args ...string) mountopts.Config {
	e.Helper()
	var texts []string
	for _, found := range regexp.MustCompile(`- ("?--options=.*)`).FindAllStringSubmatch(e.Output(render(e, args...)), -1) {
		arg, err := strconv.Unquote(found[1])
		if err != nil {
			arg = found[1]
		}
		texts = append(texts, strings.TrimPrefix(arg, "--options="))
	}
	config, err := mountopts.ParseWatch(texts...)
	e.Must(err)
	return config
}

func TestManifestIsRenderedFromTheChart(t *testing.T) {
	Isolated(t, func(e *Env) {
		e.Run(helm(e), "lint", "--strict", "--set=image=shmgc:7", Root()+"/"+chart)
		e.Run("make", "-C", Root(), "manifest", "HELM="+helm(e), "MANIFEST="+Scratch+"/watch.yaml")
		e.Run("diff", Root()+"/packaging/kubernetes/watch.yaml", "watch.yaml") // make manifest mends it
		e.Equal("it is a dry run", strings.Contains(readText("watch.yaml"), "dry_run"), false)
	})
}

func TestChartTakesOptionsAsTyped(t *testing.T) {
	Isolated(t, func(e *Env) {
		want, err := mountopts.ParseWatch("only=kubepods*,metrics=0.0.0.0:9478,keep=a*,keep=*[0-9],grace=5,keep_plain,dry_run")
		e.Must(err)
		for _, arg := range []string{
			"--set=options={keep=a*,keep=*[0-9],grace=5,keep_plain}",
			`--set=options=keep=a*\,keep=*[0-9]\,grace=5\,keep_plain`,
			"--set-literal=options=keep=a*,keep=*[0-9],grace=5,keep_plain",
			"--set=options.keep={a*,*[0-9]},options.grace=5,options.keep_plain=true",
		} {
			e.Equal(arg, renderedOptions(e, arg).String(), want.String())
		}
		for _, value := range []string{
			"keep=a*, keep=*[0-9], grace=5, keep_plain",
			"|\n  keep=a*\n  keep=*[0-9]\n  grace=5,keep_plain",
			"\n- keep=a*,keep=*[0-9]\n- grace: 5\n- keep_plain",
			"{keep: [a*, '*[0-9]'], grace: 5, keep_plain: true, opt_in: false}",
		} {
			e.Must(os.WriteFile("values.yaml", []byte("options: "+value+"\n"), 0o644))
			e.Equal(value, renderedOptions(e, "--values=values.yaml").String(), want.String())
		}
		e.Equal("a quoted comma", renderedOptions(e, `--set-literal=options=keep="a b,c"`).Keep, []string{"a b,c"})
		e.Must(os.WriteFile("values.yaml", []byte("options: {sysv: off, only: '*burstable*'}\n"), 0o644))
		chosen := renderedOptions(e, "--values=values.yaml")
		e.Equal("sysv and only", append(chosen.Only, chosen.SysV), []string{"*burstable*", "off"})

		for arg, cause := range map[string]string{
			"--set=options=keep=a*,keep=b*": "'options={keep=a*,keep=b*", // which Helm has cut in two
			"--set=options.keep=7":          "in quotes",
			"--set=options=nodry_run":       "set dryRun",
			"--set=options=metrics=9000":    "metrics.port",
			"--set=dryrun=false":            "dryRun",
			"--set-string=dryRun=false":     "boolean",
			"--set=image=":                  "image=REGISTRY/shmgc:TAG",
		} {
			e.Fails(render(e, arg), 1, cause)
		}
	})
}

func TestChartPassesItsValuesOn(t *testing.T) {
	Isolated(t, func(e *Env) {
		all := e.Output(render(e, "--kube-version=1.29.0", "--set=podMonitor.enabled=true,podMonitor.labels.release=mine,metrics.port=9100",
			"--set=resources.limits.memory=1Gi,tolerations[0].key=gpu,nodeSelector.pool=big"))
		e.Contains(all, "kind: PodMonitor", "release: mine", `"$1:9100"`, "port: 9100", "0.0.0.0:9100", "memory: 1Gi", "key: gpu", "pool: big",
			"apparmor.security.beta.kubernetes.io/shmgc: unconfined")
		for _, unwanted := range []string{"9478", "containerPort", "prometheus.io/scrape", "appArmorProfile", "Exists"} {
			e.Equal("it has "+unwanted, strings.Contains(all, unwanted), false)
		}
		e.Contains(e.Output(render(e, "--set=metrics.address=::1")), "metrics=[::1]:9478", "host: ::1")
	})
}
