package worker

import (
	"fmt"

	"shmgc/fs"
	"shmgc/internal/base/quota"
	"shmgc/internal/control/presence"
	"shmgc/internal/daemon/link"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/fusedev"
	"shmgc/mountopts"
)

// startMount takes over the FUSE connection and the state, and begins to serve.
func (w *worker) startMount(config mountopts.Config, kept map[uint64]int) (err error) {
	w.conn, err = fusedev.Open(link.FDFuse, link.FDSlots, fusedev.Features{Passthrough: config.Passthrough != "off", ACLs: !config.NoACL})
	if err != nil {
		return err
	}
	nextID, err := w.conn.ProbePassthrough()
	w.passthrough = err == nil && (w.isFirst() || w.hello.Passthrough)
	if !w.passthrough && (config.Passthrough == "on" || w.hello.Passthrough) {
		_ = w.socket.Send(link.KindNoPassthrough, nil) // the error follows
		return fmt.Errorf("passthrough=on: the kernel refuses it (%w); it takes Linux 6.9 with CONFIG_FUSE_PASSTHROUGH, "+
			"and root outside any user namespace; use passthrough=auto", err)
	}
	w.store = store.New(link.FDStore)
	if err := presence.Announcer(link.FDStore).Serve(); err != nil { // an earlier release's supervisor has not
		return err
	}
	addFilesystem := fuseEngine(fs.Config{
		Store: w.store, Conn: w.conn, Device: w.hello.Device, Top: link.Top, Passthrough: w.passthrough, Control: w.control,
		Keep: newKeepQueue(w.socket).Keep, OldGlibc: w.oldGlibc, NamedProcess: w.namedProcess,
	})
	addEngine := func(p *parts, descriptors *quota.Quota) {
		w.exitStatusFrom = p.holders.ListenForEndings()
		addFilesystem(p, descriptors)
		if w.hello.Lingering {
			p.collector.Pause()
		}
	}
	err = w.restore(config, addEngine, func(format int, stateLost bool) {
		w.files.Resume(fs.Inherited{Kept: kept, NextID: nextID, Format: format, StateLost: stateLost})
	})
	if err != nil {
		return err
	}
	w.state.Do(func() {
		if w.hello.Absence != nil && !w.hello.Lingering {
			w.accountForAbsence()
		}
		if w.hello.NewOptions {
			w.change(config)
		}
		w.files.SetGuard(w.config.Guard)
	})
	w.conn.SetSpin(w.config.Spin)
	w.files.Serve()
	return nil
}
