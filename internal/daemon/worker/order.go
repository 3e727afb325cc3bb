package worker

import (
	"encoding/json"
	"time"

	"golang.org/x/sys/unix"

	"shmgc/internal/control"
	"shmgc/internal/holders"
)

// readOrder returns an order, and the process that it names or nil.
func (w *worker) readOrder(r holders.Request, value string) (order control.Order, named *holders.Holder, err error) {
	if json.Unmarshal([]byte(value), &order) != nil {
		return order, nil, unix.EINVAL
	}
	if order.Process != nil {
		named, err = w.holders.Named(r, *order.Process)
	}
	return order, named, err
}

// namedProcess is readOrder for an order that must name a process.
func (w *worker) namedProcess(r holders.Request, value string) (*holders.Holder, error) {
	_, named, err := w.readOrder(r, value)
	if err == nil && named == nil {
		return nil, unix.EINVAL
	}
	return named, err
}

func (w *worker) pinNamedSegment(r holders.Request, value string) error {
	if w.config.SysV == "off" {
		return unix.ENOPROTOOPT
	}
	order, while, err := w.readOrder(r, value)
	if err != nil {
		return err
	}
	return w.segments.Pin(order, while, r.Thread())
}

func (w *worker) release(r holders.Request, value string) error {
	if !w.mayAdminister(r.Thread()) {
		return unix.EPERM
	}
	order, named, err := w.readOrder(r, value)
	if err != nil {
		return err
	}
	w.engine.catchUp()
	w.collector.Release(named, func(owner uint32, changed time.Time) bool {
		return (order.Owner == nil || *order.Owner == owner) && (order.Before.IsZero() || changed.Before(order.Before))
	})
	return nil
}
