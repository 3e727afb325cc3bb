package worker

import (
	"bytes"
	"io"
	"log/slog"
)

// newLogger returns a logger that drops lines rather than wait for out, since
// it is used under the lock that every request needs.
func newLogger(out io.Writer) *slog.Logger {
	lines := make(queue, 256)
	go func() {
		for line := range lines {
			_, _ = out.Write(line) // there is nowhere to report it
		}
	}()
	return slog.New(slog.NewTextHandler(lines, nil))
}

type queue chan []byte

func (q queue) Write(line []byte) (int, error) {
	select {
	case q <- bytes.Clone(line):
	default:
	}
	return len(line), nil
}
