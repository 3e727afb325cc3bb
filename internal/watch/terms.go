package watch

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/linux/proc"
	"shmgc/internal/runtimes"
	"shmgc/mountopts"
)

// Under --all each site has a policy of its own: the node's, and on top of it the wishes of
// its containers. A wish stands for as long as the tmpfs, since the files outlast the container.

// terms are what has been asked for a site. They are saved as JSON.
type terms struct {
	Wishes []wish `json:"wishes,omitempty"`
	// Exclusion is the first reason why the site is left alone for good.
	Exclusion exclusion `json:"exclusion,omitzero"`
}

// wish is one that is not to be left alone.
type wish struct {
	From  string `json:"from"`
	Value string `json:"value"`
	// Binding says that the container was given it by a master: see isMaster. Any other only keeps more.
	Binding bool `json:"binding,omitempty"`
}

// exclusion is why nothing is collected on a site.
type exclusion struct {
	Reason string `json:"reason"` // one of control.UnwatchedReasons
	Detail string `json:"detail"`
	// IsSlip says that the container has probably meant something else.
	IsSlip bool `json:"slip,omitempty"`
}

// maxWishes bounds those of a site.
const maxWishes = 16

// grant takes in a wish.
func (s *site) grant(asked runtimes.Wish, isBinding bool) {
	w := wish{From: runtimes.Variable, Value: asked.Value, Binding: isBinding}
	if asked.IsAnnotation {
		w.From = "the annotation " + runtimes.Annotation
	}
	w.From = cmp.Or(shorten(asked.Misplaced), w.From)
	known := slices.IndexFunc(s.terms.Wishes, func(other wish) bool { return other.From == w.From && other.Value == w.Value })
	isBlank := strings.Trim(w.Value, "\"', \t\r\n") == "" // as a template leaves it
	if isBlank || known >= 0 && (s.terms.Wishes[known].Binding || !isBinding) {
		return
	}
	has := "it has " + w.From + "=" + text.Escape(shorten(w.Value))
	err := errors.New("it is too long, or one too many")
	if asked.Misplaced != "" {
		err = errors.New("write " + runtimes.Variable + ", or the annotation " + runtimes.Annotation)
	} else if len(w.Value) <= runtimes.MaxWish && (known >= 0 || len(s.terms.Wishes) < maxWishes) {
		_, err = s.engine.config.Options.Grant(w.Value)
	}
	switch {
	case errors.Is(err, mountopts.ErrOff):
		s.exclude(exclusion{Reason: control.ReasonOptedOut, Detail: has})
		return
	case err != nil:
		s.exclude(exclusion{Reason: control.ReasonOptedOut, Detail: fmt.Sprintf("%s, which counts as off: %v", has, err), IsSlip: true})
		return
	case known >= 0:
		s.terms.Wishes[known] = w
	default:
		s.terms.Wishes = append(s.terms.Wishes, w)
	}
	s.changed()
	s.log().Info("a container has asked for options", "from", w.From, "options", s.options.Rule())
}

// isMaster reports whether a process is outside the site, and its user could remove everything there.
// Otherwise one user of a shared tmpfs could have another's files collected.
func (s *site) isMaster(pid int) bool {
	at, _ := proc.PlaceOf(pid)
	if n := s.engine.discovery.namespaces[at.Namespace]; n == nil || n.table.At(shm).Device == s.device {
		return false
	}
	uid, err := proc.Promptly(pid, func() (uint32, error) { return proc.RealUID(pid) }, nil)
	var root unix.Stat_t
	return err == nil && (uid == 0 || s.use() == nil && unix.Fstat(s.store.Root, &root) == nil && root.Uid == uid)
}

// exclude keeps all that is on the site, now and later.
func (s *site) exclude(why exclusion) {
	if s.terms.Exclusion.Reason != "" {
		return
	}
	why.Detail = shortenDetail(why.Detail)
	s.terms.Exclusion, s.optedOut = why, true
	s.changed()
	log := s.log().Info
	if why.IsSlip {
		log = s.log().Warn
	}
	log("opted out", "why", why.Detail)
}

// options returns those of the node with the wishes on top, and whether any is binding.
// A container that says nothing has no vote, or else each sidecar would have to repeat the wish.
func (t terms) options(node mountopts.Config) (options mountopts.Config, isAsked bool) {
	isAsked = slices.ContainsFunc(t.Wishes, func(w wish) bool { return w.Binding })
	var votes []mountopts.Config
	if !isAsked {
		votes = append(votes, node)
	}
	for _, w := range t.Wishes {
		granted, _ := node.Grant(w.Value) // it has been understood before
		votes = append(votes, granted)
	}
	options = votes[0]
	for _, vote := range votes[1:] {
		options = options.KeepingAllOf(vote)
	}
	return options, isAsked
}

// optedOutEarlier is for state of a release that did not save why.
const optedOutEarlier = "an earlier worker has opted it out"

// whyOff returns why nothing is collected on the site just now, or zero.
func (s *site) whyOff() exclusion {
	switch {
	case s.optedOut:
		return cmp.Or(s.terms.Exclusion, exclusion{Reason: control.ReasonOptedOut, Detail: optedOutEarlier})
	case s.cgroup != "" && !s.engine.selects(s.cgroup):
		return exclusion{Reason: control.ReasonNotSelected, Detail: notSelected + s.cgroup}
	case s.isExceptedByName():
		return exclusion{Reason: control.ReasonNotSelected, Detail: "except= leaves out its name"}
	case s.tenant.IsMissing || len(s.tenant.Awaited) > 0:
		return exclusion{Reason: control.ReasonPolicyUnknown, Detail: "its container's policy is not known yet"}
	case s.options.OptIn && !s.isAsked:
		return exclusion{Reason: control.ReasonNotOptedIn, Detail: "it has not opted in, with " + runtimes.Variable + " or the annotation " + runtimes.Annotation}
	}
	return exclusion{}
}

// isExceptedByName is for an except= that has a workload's name, as the commands show it.
func (s *site) isExceptedByName() bool {
	if len(s.options.Except) == 0 {
		return false
	}
	name := s.tenant.Workload.String()
	isPartExcepted := name != "" && !mountopts.Config{Except: s.options.Except}.Selects(name) // as a namespace is
	return isPartExcepted || control.Where(s.options.Except).MatchesTmpfs(control.Tmpfs{Place: s.place(), Containers: s.containers()})
}

// changed follows a change to the terms or the tenant.
func (s *site) changed() {
	s.save()
	s.govern()
	s.engine.discovery.hasNewPolicy = true // for the segments of its pod
}

// govern brings the site's policy up to date.
func (s *site) govern() {
	e := s.engine
	if e.config.Dir != "" {
		return
	}
	s.options, s.isAsked = s.terms.options(e.config.Options)
	policy := s.options.Policy()
	policy.Off = s.whyOff().Detail
	if reflect.DeepEqual(s.policy, &policy) {
		return
	}
	s.policy = &policy
	s.table.Govern(s.policy)
	e.discovery.hasNewPolicy = true
	if e.discovery.lastSweep != 0 {
		e.hurry()
	}
}

// Configure puts the node's options in force, except for those that Reselect is for.
func (e *Engine) Configure(options mountopts.Config) {
	e.config.Options = options
	for _, s := range e.bySource {
		s.govern()
	}
}

// Reselect follows Configure, and takes up or lets go of containers as only= and except= say.
func (e *Engine) Reselect() {
	if e.discovery.lastSweep == 0 { // there is no discovery, or it is yet to start
		return
	}
	for _, s := range e.sites() {
		s.endIfUnselected()
	}
	for _, v := range e.discovery.views() {
		v.judged = 0
	}
	e.discover(true)
}

// describePolicy fills in the options that are in force on the site, and where they came from.
func (s *site) describePolicy(t *control.Tmpfs) {
	t.OptedOut, t.Options, t.DryRun = s.optedOut, s.options.Rule(), s.options.DryRun
	for _, w := range s.terms.Wishes {
		t.Wishes = append(t.Wishes, control.Wish{From: w.From, Value: w.Value})
	}
}

// maxSlips bounds the warnings about containers.
const maxSlips = 10

// Warnings names the wishes that were not understood, on one filesystem or for 0 on all.
func (e *Engine) Warnings(filesystem uint64) (warnings []string) {
	for _, s := range e.sites() {
		if s.terms.Exclusion.IsSlip && (filesystem == 0 || s.filesystem == filesystem) && len(warnings) < maxSlips {
			warnings = append(warnings, s.label()+": "+s.terms.Exclusion.Detail)
		}
	}
	return warnings
}
