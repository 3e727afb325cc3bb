//go:build apps

package apps_test

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	. "shmgc/tests/harness"
)

func TestPrometheusAcceptsTheMetricsAndTheRules(t *testing.T) {
	Isolated(t, func(e *Env) {
		promtool, rules := e.Need("promtool", "prometheus"), Root()+"/packaging/prometheus/alerts.yml"
		e.Mount("metrics=9477")
		e.Leak("file")
		reply, err := http.Get("http://127.0.0.1:9477/metrics")
		e.Must(err)
		defer reply.Body.Close()
		page, err := io.ReadAll(reply.Body)
		e.Must(err)
		check := Command(0, promtool, "check", "metrics")
		check.Stdin = strings.NewReader(string(page))
		e.Output(check)

		e.Run(promtool, "check", "rules", rules)
		text, err := os.ReadFile(rules)
		e.Must(err)
		e.Contains(string(page), regexp.MustCompile(`shmgc_\w+`).FindAllString(string(text), -1)...)
		e.Run(promtool, "test", "rules", Root()+"/tests/apps/testdata/alerts.yml")
	})
}
