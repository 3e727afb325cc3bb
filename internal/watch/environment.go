package watch

import (
	"errors"
	"strings"

	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	"shmgc/internal/runtimes"
	"shmgc/internal/state/journal"
)

// A program that sets its title, as Redis and nginx do, overwrites the environment
// that /proc shows. The container's own is that of its eldest process, so that one is asked
// instead, unless a runtime has a record of it.
var errOverwritten = errors.New("its first process has overwritten it with a title; start that under an init, as docker run --init does")

// readEnvironments takes in what the newcomers of a view, and its runtime, say of their container.
func (e *Engine) readEnvironments(v *view) {
	s, newcomers := v.site, v.newcomers
	v.newcomers = nil
	if s == nil {
		return
	} else if s.name == hostName {
		s.noteVainWish(v)
		return
	}
	if v.members[v.eldest] != nil {
		s.consultEldest(v)
	}
	if s.terms.Exclusion.Reason == "" || strings.HasPrefix(s.name, unnamed) {
		s.hearNewcomers(v, newcomers)
	}
	if s.tenant.IsMissing && (v.container != "" || proc.Alive(v.eldest)) { // or else it may have gone unheard
		s.tenant.IsMissing = false
		s.changed()
	}
}

// noteVainWish logs that a container asks for something although it has the host's /dev/shm,
// whose policy nobody but the node's owner may set.
func (s *site) noteVainWish(v *view) {
	if v.namespace == s.engine.discovery.host() || v.consulted == v.eldest {
		return
	}
	variables, _ := proc.Environment(v.eldest) // or else nothing is said
	if len(runtimes.WishesIn(variables)) > 0 {
		v.consulted = v.eldest
		s.log().Warn(runtimes.Variable+" is ignored, since the container has the host's /dev/shm; give the node a keep=", "pid", v.eldest)
	}
}

func (s *site) hearNewcomers(v *view, newcomers []int) {
	askEldest := false
	for _, pid := range newcomers {
		if v.members[pid] != nil && (pid == v.eldest || !s.readEnvironment(pid, false)) {
			askEldest = true
		}
	}
	eldest := v.members[v.eldest]
	if askEldest && eldest != nil && !s.hear(v.eldest, !eldest.hadElder) && !eldest.hadElder && speaksForContainer(v.eldest) && !s.relyOnRecord(v.container) {
		s.excludeAsUnreadable(errOverwritten)
	}
}

// hear is readEnvironment for the eldest process of a view. It also returns true if
// the environment was read before the program overwrote it, by whichever worker.
func (s *site) hear(pid int, isFirst bool) bool {
	speakers, before := s.engine.discovery.speakers, speakerOf(pid)
	isHeard := before.Program != "" && speakers[pid] == before
	isIntact := s.readEnvironment(pid, isFirst)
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
// isFirst says that it is the first of its view.
func (s *site) readEnvironment(pid int, isFirst bool) bool {
	s.engine.config.State.Step()
	variables, err := proc.Environment(pid)
	if name := nameIn(variables); name != "" && strings.HasPrefix(s.name, unnamed) {
		s.name = name
		s.changed()
	}
	for _, wish := range runtimes.WishesIn(variables) {
		stat, _ := proc.StatPromptly(pid)
		s.grant(wish, isFirst && s.isMaster(stat.Parent))
	}
	if err != nil && !proc.Vanished(err) && proc.Alive(pid) {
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
	stat, err := proc.StatPromptly(pid)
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
	s.exclude(exclusion{Reason: control.ReasonEnvironment, Detail: "its environment may opt out, and cannot be read: " + why.Error()})
}
