package history

import (
	"log/slog"

	"shmgc/internal/base/logs"
	"shmgc/internal/base/text"
	"shmgc/internal/holders"
)

func (h *History) logEvent(e Event) {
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
	h.log.LogAttrs(logs.About(e.Place, e.Allocated), slog.LevelInfo, e.Type, attrs...)
}

// LogFailure logs that something could not be removed.
func (h *History) LogFailure(subject Subject, err error) {
	h.log.WarnContext(logs.About(subject.Place, subject.Allocated), "cannot be removed", "name", subject.Name, "error", err)
}

// group describes a holder, with one more field unless its value is empty.
func group(name string, h *holders.Holder, field, value string) slog.Attr {
	fields := []any{"pid", h.PID, "comm", text.Valid(h.Comm), "uid", h.UID}
	if value != "" {
		fields = append(fields, field, value)
	}
	return slog.Group(name, fields...)
}
