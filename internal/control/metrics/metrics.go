// Package metrics serves a daemon's status to Prometheus, and its health to probes.
// No label carries the name of a file or a program.
package metrics

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"golang.org/x/net/netutil"

	"shmgc/internal/control"
)

const prefix = "shmgc_"

// maxConnections keeps scrapers from using up the daemon's descriptors.
const maxConnections = 32

// Latency says how long requests took.
type Latency struct {
	Count uint64
	Total time.Duration
	Below map[float64]uint64 // how many took less than so many seconds
}

// Reading is what one scrape shows.
type Reading struct {
	control.Status
	Latency Latency
	Blind   bool // a watcher cannot find the node's containers
}

// Serve serves /metrics and /healthz until the listener fails. read is called
// for each scrape, and health for each probe.
func Serve(listener net.Listener, read func() Reading, health func() error) error {
	gatherer := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return read().gather() })
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{MaxRequestsInFlight: 4, DisableCompression: true}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := health(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: mux, ReadTimeout: 5 * time.Second, WriteTimeout: 30 * time.Second, MaxHeaderBytes: 16 << 10}
	server.SetKeepAlivesEnabled(false)
	return server.Serve(netutil.LimitListener(listener, maxConnections))
}

func (s Reading) gather() ([]*dto.MetricFamily, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(sums(s))
	families, err := registry.Gather()
	return append(families, tmpfsFamilies(s.Watched)...), err
}

// sums collects the metrics of the daemon as a whole.
type sums Reading

// Describe announces nothing, since the metrics depend on the engine.
func (sums) Describe(chan<- *prometheus.Desc) {}

func (s sums) Collect(out chan<- prometheus.Metric) {
	sender := func(kind prometheus.ValueType) func(name, help string, value int64, labels ...string) {
		return func(name, help string, value int64, labels ...string) {
			var names, values []string
			for i := 0; i < len(labels); i += 2 {
				names, values = append(names, labels[i]), append(values, labels[i+1])
			}
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, names, nil), kind, float64(value), values...)
		}
	}
	gauge, counter := sender(prometheus.GaugeValue), sender(prometheus.CounterValue)

	for noun, by := range map[string]control.ByState{"file": s.Files, "segment": s.Segments} {
		for state, u := range map[string]control.Usage{control.StateHeld: by.Held, control.StateOrphan: by.Orphan, control.StateKept: by.Kept} {
			gauge(noun+"s", "Number of "+noun+"s, by state.", u.Count, "state", state)
			gauge(noun+"_bytes", "Memory in "+noun+"s, by state.", u.Bytes, "state", state)
		}
	}
	t := s.Totals
	for kind, u := range map[string]control.Usage{
		control.KindFile: t.CollectedFiles, control.KindSysV: t.CollectedSegments,
		control.KindDirectory: {Count: t.CollectedDirectories}, control.KindSocket: {Count: t.CollectedSockets},
	} {
		counter("collections_total", "Objects removed, reclaims included.", u.Count, "kind", kind)
		counter("collected_bytes_total", "Memory freed, reclaims included.", u.Bytes, "kind", kind)
	}
	counter("reclaims_total", "Objects removed before their grace was over, for their name or space.", t.Reclaimed.Count)
	counter("dry_run_collections_total", "Objects that dry_run reported and left.", t.WouldCollect.Count)
	counter("reopened_total", reopenedHelp, t.Reopened)
	counter("forgiven_unlinks_total", "Unlinks of a name already gone that succeeded.", t.Forgiven)
	counter("unlinked_while_held_total", "Files that a program removed while another process held them.", t.UnlinkedWhileHeld)
	counter("refused_unlinks_total", "Unlinks that guard refused.", t.Refused)
	counter("worker_restarts_total", "Workers replaced, upgrades included.", int64(s.WorkerRestarts))
	gauge("store_size_bytes", "Size of the store; 0 if unlimited.", s.Size)
	gauge("store_free_bytes", "Free space in the store, orphans not included.", s.Free)
	gauge("holders", "Processes and cgroups being watched.", int64(s.Holders))
	gauge("warnings", "Warnings that shmgc status shows.", int64(len(s.Warnings)))
	gauge("passthrough", "1 if the kernel does I/O on the store itself.", bit(s.Passthrough))
	gauge("dry_run", "1 if nothing is being removed.", bit(s.DryRun))
	gauge("build_info", "The worker's version.", 1, "version", s.Version)
	if s.All {
		gauge("blind", "1 if the watcher cannot find the node's containers; /healthz says why.", bit(s.Blind))
		gauge("omitted_tmpfs", "Watched tmpfs that have no series of their own, since there are too many.", int64(max(len(s.Watched)-MaxTmpfs, 0)))
		unwatched := map[string]int64{}
		for _, one := range s.Unwatched {
			unwatched[one.Reason]++
		}
		for _, reason := range control.UnwatchedReasons {
			gauge("unwatched_tmpfs", "Each /dev/shm that watch --all has seen, and where it collects nothing.", unwatched[reason], "reason", reason)
		}
	}
	for name, n := range s.Requests {
		counter("requests_total", "FUSE requests that this worker has handled.", int64(n), "request", name)
	}

	out <- prometheus.MustNewConstHistogram(
		prometheus.NewDesc(prefix+"request_duration_seconds", "Time that this worker took to handle a FUSE request.", nil, nil),
		s.Latency.Count, s.Latency.Total.Seconds(), s.Latency.Below)
}

func bit(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
