package history

import (
	"context"
	"log/slog"
	"time"

	"shmgc/internal/base/text"
	"shmgc/internal/holders"
)

// The log takes logBurst events at once, and logRate a second after that.
const (
	logBurst = 100
	logRate  = 10
)

func (h *History) logEvent(e Event) {
	if !h.logLimit.Allow() {
		h.unlogged++
		if h.unlogged == 1 {
			time.AfterFunc(time.Second, func() { h.state.Do(h.logOmission) })
		}
		return
	}
	attrs := []slog.Attr{slog.String("name", e.Name), slog.Int64("size", e.Size), slog.Any("uid", e.Owner)}
	if e.DryRun {
		attrs = append(attrs, slog.Bool("dry_run", true))
	}
	if e.Maker != nil {
		attrs = append(attrs, group("maker", e.Maker, "cgroup", text.Valid(e.Maker.Cgroup)))
	}
	if e.Last != nil {
		attrs = append(attrs, group("holder", e.Last, "ended", e.Last.Ending()))
	}
	if e.Where != "" {
		attrs = append(attrs, slog.String("where", e.Where))
	}
	if e.Class != "" {
		attrs = append(attrs, slog.String("class", e.Class))
	}
	if e.SetFiles > 0 {
		attrs = append(attrs, slog.Group("set", "files", e.SetFiles, "oldest", e.SetOldest))
	}
	if e.Scratch {
		attrs = append(attrs, slog.Bool("scratch", true))
	}
	if e.Expired {
		attrs = append(attrs, slog.Bool("expired", true))
	}
	if e.Heir != nil {
		attrs = append(attrs, group("heir", e.Heir, "", ""))
	}
	if e.By != nil {
		attrs = append(attrs, group("by", e.By, "", ""))
	}
	h.log.LogAttrs(context.Background(), slog.LevelInfo, e.Type, attrs...)
}

// LogFailure logs that something could not be removed.
func (h *History) LogFailure(subject Subject, err error) {
	if h.logLimit.Allow() {
		h.log.Warn("cannot be removed", "name", subject.Name, "where", subject.Where, "error", err)
	}
}

// group describes a holder, with one more field unless its value is empty.
func group(name string, h *holders.Holder, field, value string) slog.Attr {
	fields := []any{"pid", h.PID, "comm", text.Valid(h.Comm), "uid", h.UID}
	if value != "" {
		fields = append(fields, field, value)
	}
	return slog.Group(name, fields...)
}

func (h *History) logOmission() {
	h.log.Info("events left out of the log; shmgc events has them", "count", h.unlogged)
	h.unlogged = 0
}
