// Package logs makes the daemon's loggers, which write text or JSON.
//
// A worker logs under the lock that every request needs, so its lines are queued,
// and left out rather than waited for. Tenants can cause any number of events, so
// each tmpfs has a limit of its own. What is left out is summed up in a later line.
package logs

import (
	"io"
	"log/slog"
	"strings"

	"shmgc/internal/base/place"
	"shmgc/internal/base/text"
)

// New returns a logger that waits for out. format is that of the option log_format=.
func New(out io.Writer, format string) *slog.Logger { return slog.New(newHandler(out, format)) }

// NewQueued returns a logger that never waits, and limits the lines that are About a file.
func NewQueued(out io.Writer, format string) *slog.Logger {
	q := newQueue()
	go q.drain(out, New(out, format))
	lines := newHandler(q, format)
	return slog.New(limited{lines, newLimits(slog.New(lines), q)})
}

func newHandler(out io.Writer, format string) slog.Handler {
	if format == "json" {
		return slog.NewJSONHandler(out, &slog.HandlerOptions{ReplaceAttr: keepInvalidBytes})
	}
	return slog.NewTextHandler(out, nil)
}

// keepInvalidBytes spells out what JSON would turn into U+FFFD.
func keepInvalidBytes(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindString {
		return slog.String(a.Key, text.Valid(a.Value.String()))
	}
	return a
}

// IsInfo reports whether a line of either format has the level INFO.
func IsInfo(line string) bool {
	if strings.HasPrefix(line, "{") {
		return strings.Contains(line, `,"level":"INFO",`) // a quote in a string would be escaped
	}
	_, rest, _ := strings.Cut(line, " ") // after the time
	return strings.HasPrefix(rest, "level=INFO")
}

// Place returns the fields of p that are known, as one argument for a logger.
func Place(p place.Place) slog.Attr {
	w := p.Workload
	workload := slog.GroupAttrs("workload",
		known("namespace", w.Namespace), known("pod", w.Pod), known("container", w.Container), known("unit", w.Unit), known("job", w.Job))
	return slog.GroupAttrs("", known("where", p.Where), workload, known("tmpfs_id", p.Tmpfs))
}

// known returns an empty group, which a group drops, for an empty value.
func known(key, value string) slog.Attr {
	if value == "" {
		return slog.Group("")
	}
	return slog.String(key, value)
}
