//go:build apps

package apps_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	. "shmgc/tests/harness"
)

// checkedMetrics returns the daemon's page of metrics, once promtool has accepted it.
func checkedMetrics(e *Env, port string) string {
	page := e.Scrape(port)
	check := Command(0, e.Need("promtool", "prometheus"), "check", "metrics")
	check.Stdin = strings.NewReader(page)
	e.Output(check)
	return page
}

var (
	metricName = regexp.MustCompile(`shmgc_\w+`)
	// labelName finds those in a selector, a legend or an annotation.
	labelName = regexp.MustCompile(`(\w+)=~?"|\{\{(\w+)\}\}|\$labels\.(\w+)`)
)

// needsOnly fails if text has a metric or a label that is not on the page.
func needsOnly(e *Env, page, text string) {
	for _, name := range metricName.FindAllString(text, -1) {
		if !strings.Contains(page, "\n"+name+" ") && !strings.Contains(page, "\n"+name+"{") {
			e.Errorf("there is no metric %s", name)
		}
	}
	page += `,job=,instance=` // which Prometheus adds
	page += `,workload=`      // which the dashboard joins from others
	for _, m := range labelName.FindAllStringSubmatch(text, -1) {
		name := strings.Join(m[1:], "")
		if !strings.Contains(page, "{"+name+"=") && !strings.Contains(page, ","+name+"=") {
			e.Errorf("there is no label %s", name)
		}
	}
}

func TestPrometheusAcceptsTheMetricsAndTheRules(t *testing.T) {
	Isolated(t, func(e *Env) {
		promtool, rules := e.Need("promtool", "prometheus"), Root()+"/packaging/prometheus/alerts.yml"
		e.Mount("metrics=9477")
		e.Leak("file")
		ofMount := checkedMetrics(e, "9477")
		e.Run("umount", Shm)
		ofWatcher := metricsOfAll(e)

		e.Run(promtool, "check", "rules", rules)
		text, err := os.ReadFile(rules)
		e.Must(err)
		forAny, forAll, _ := strings.Cut(string(text), "name: shmgc-fleet")
		needsOnly(e, ofMount, forAny)
		needsOnly(e, ofWatcher, forAll)
		e.Run(promtool, "test", "rules", Root()+"/tests/apps/testdata/alerts.yml", Root()+"/tests/apps/testdata/fleet-alerts.yml")
	})
}

// metricsOfAll starts shmgc watch --all, and returns a page that has a tmpfs.
func metricsOfAll(e *Env) (page string) {
	e.Start(Command(0, "unshare", "--mount", "sh", "-ec", "mount -t tmpfs shm /dev/shm; exec "+ActorProgram))
	e.Watch("--all", "metrics=9478")
	e.Await("a tmpfs has metrics", func() bool {
		page = checkedMetrics(e, "9478")
		return strings.Contains(page, "shmgc_tmpfs_")
	})
	return page
}

func TestDashboardAsksForWhatExists(t *testing.T) {
	Isolated(t, func(e *Env) {
		text, err := os.ReadFile(Root() + "/packaging/grafana/dashboard.json")
		e.Must(err)
		var dashboard struct {
			Templating struct {
				List []struct{ Name, Type, Query string }
			}
			Panels []struct {
				Title   string
				Targets []struct{ Expr, LegendFormat string }
			}
		}
		e.Must(json.Unmarshal(text, &dashboard))
		page := metricsOfAll(e)

		var queries []string
		values := []string{"$__range", "6h"}
		for _, variable := range dashboard.Templating.List {
			values = append(values, "$"+variable.Name, ".*")
			if variable.Type == "query" {
				m := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query)
				e.Equal("the form of "+variable.Query, m != nil, true)
				queries = append(queries, m[1])
				needsOnly(e, page, "{{"+m[2]+"}}")
			}
		}
		e.Equal("it has panels", len(dashboard.Panels) > 0, true)
		for _, panel := range dashboard.Panels {
			e.Equal(panel.Title+" has a query", len(panel.Targets) > 0, true)
			for _, target := range panel.Targets {
				queries = append(queries, target.Expr)
				needsOnly(e, page, target.LegendFormat)
			}
		}

		rules := "groups:\n- name: dashboard\n  rules:\n"
		for _, query := range queries {
			query = strings.NewReplacer(values...).Replace(query)
			e.Equal("an unknown variable in "+query, strings.Contains(query, "$"), false)
			needsOnly(e, page, query)
			quoted, _ := json.Marshal(query) // which is YAML too
			rules += "  - {record: query, expr: " + string(quoted) + "}\n"
		}
		e.Must(os.WriteFile("rules.yml", []byte(rules), 0o600))
		e.Run(e.Need("promtool", "prometheus"), "check", "rules", "--lint=none", "rules.yml")
	})
}
