package watch

import (
	"errors"
	"slices"
	"strings"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	"shmgc/internal/state/journal"
)

// optOut, in the environment of a container's process, has its tmpfs left alone.
const optOut = "SHMGC_WATCH=off"

// A program that sets its title, as Redis and nginx do, overwrites the environment
// that /proc shows. The container's own is that of its eldest process, so that one is asked instead.
var errOverwritten = errors.New("its first process has overwritten it with a title; start that under an init, as docker run --init does")

// readEnvironments takes in what the newcomers of a view say of their container.
func (e *Engine) readEnvironments(v *view) {
	s, newcomers := v.site, v.newcomers
	v.newcomers = nil
	if s == nil || s.name == hostName || s.exclusion().Reason != "" && !strings.HasPrefix(s.name, unnamed) {
		return
	}
	askEldest := false
	for _, pid := range newcomers {
		if v.members[pid] != nil && (pid == v.eldest || !s.readEnvironment(pid)) {
			askEldest = true
		}
	}
	if eldest := v.members[v.eldest]; askEldest && eldest != nil && !s.hear(v.eldest) && !eldest.hadElder && speaksForContainer(v.eldest) {
		s.excludeAsUnreadable(errOverwritten)
	}
}

// hear is readEnvironment for the eldest process of a view. It also returns true if
// the environment was read before the program overwrote it, by whichever worker.
func (s *site) hear(pid int) bool {
	speakers, before := s.engine.discovery.speakers, speakerOf(pid)
	isHeard := before.Program != "" && speakers[pid] == before
	isIntact := s.readEnvironment(pid)
	if isIntact && !isHeard && speakerOf(pid) == before {
		speakers[pid] = before
		s.engine.config.State.Journal.Append(&before)
	}
	return isIntact || isHeard
}

// speakerOf names a process and its program, since an exec brings another environment.
func speakerOf(pid int) journal.Speaker {
	speaker, _ := proc.Promptly(pid, func() (journal.Speaker, error) { // or else it has no Program
		stat, _ := proc.ReadStat(pid)
		program, _, err := proc.Link(pid, "exe")
		return journal.Speaker{PID: pid, Start: stat.Start, Program: program}, err
	}, nil)
	return speaker
}

// readEnvironment takes in the environment of one process, and returns false if that is overwritten.
func (s *site) readEnvironment(pid int) bool {
	s.engine.config.State.Step()
	variables, err := proc.Environment(pid)
	if name := nameIn(variables); name != "" && strings.HasPrefix(s.name, unnamed) {
		s.name = name
		s.save()
	}
	switch {
	case slices.Contains(variables, optOut):
		s.exclude(control.ReasonOptedOut, "it has "+optOut)
	case err != nil && !proc.Vanished(err) && proc.Alive(pid):
		s.excludeAsUnreadable(err)
	}
	return !isOverwritten(variables)
}

// isOverwritten reports whether the variables begin with the rest of a title, or end with its padding.
func isOverwritten(variables []string) bool {
	if last := len(variables) - 1; last >= 0 && variables[last] == "" { // after the last terminator
		variables = variables[:last]
	}
	return len(variables) > 0 && (!strings.Contains(variables[0], "=") || strings.TrimSpace(variables[len(variables)-1]) == "")
}

// speaksForContainer reports whether the environment of a view's eldest is the container's. It is not if its
// parent is there too, and yet to be seen. Nor is it while it runs the program of a parent that is outside,
// as each task of a Slurm step does at first.
func speaksForContainer(pid int) bool {
	stat, err := readStat(pid)
	place, _ := proc.PlaceOf(pid)
	if parents, err := proc.PlaceOf(stat.Parent); err == nil && parents.Namespace == place.Namespace && parents.Root == place.Root {
		return false
	}
	isVisitor, _ := proc.Promptly(pid, func() (bool, error) {
		own, _, _ := proc.Link(pid, "exe")
		parents, _, _ := proc.Link(stat.Parent, "exe")
		return stat.Forked && own == parents, nil
	}, nil)
	return !isVisitor && !proc.Vanished(err)
}

// nameIn returns the host name among variables, or "". Docker sets it to the
// container's id, and Kubernetes to the name of the pod.
func nameIn(variables []string) string {
	for _, variable := range variables {
		if name, ok := strings.CutPrefix(variable, "HOSTNAME="); ok && name != hostName {
			return shorten(name)
		}
	}
	return ""
}

func (s *site) excludeAsUnreadable(why error) {
	s.exclude(control.ReasonEnvironment, "its environment may opt out, and cannot be read: "+why.Error())
}

// exclude opts a site out, and notes the first reason for that.
func (s *site) exclude(reason, detail string) {
	if s.exclusion().Reason == "" {
		s.engine.discovery.exclusions[s] = unwatched("", reason, detail)
	}
	s.optOut(detail)
}

// exclusion returns why this worker has opted a site out, or zero.
func (s *site) exclusion() control.Unwatched { return s.engine.discovery.exclusions[s] }
