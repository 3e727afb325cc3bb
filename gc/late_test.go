package gc

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// step is an act of one process on one file, or with no deed the end of that process.
type step struct {
	Process, File int
	Act           Act
	End           End
	HeirUnknown   bool
}

const processes, filesOfAHistory = 4, 4

// survivors plays a history, with every check made in between, and returns which
// files are left after each death. Process 0 has started 1, and so on.
func survivors(policy Policy, history []step) (left [][filesOfAHistory]bool) {
	var m Machine[int, int]
	var holders [processes]Holder[int, int]
	var dead [processes]bool
	var objects [filesOfAHistory]Object[int, int]
	var now Time
	m.SetPolicy(policy, now)
	for _, s := range history {
		o, h := &objects[s.File], &holders[s.Process]
		if s.Act.Deed == Made {
			o.Flags = s.Act.Birth()
			m.Add(o, now)
		}
		if s.Act.Deed != 0 {
			meaning := s.Act.Mean(o.Flags)
			if o.State() != Untracked {
				m.SetFlags(o, meaning.Flags, now)
			}
			if meaning.Holds {
				m.HoldAs(o, h, meaning.Role)
			}
			continue
		}
		dead[s.Process] = true
		death := Death[int, int]{End: s.End, HeirUnknown: s.HeirUnknown}
		for starter := range s.Process {
			if !dead[starter] {
				death.Heir = &holders[starter]
			}
		}
		m.Ended(h, death, now)
		now = collect(&m, now)
		var exists [filesOfAHistory]bool
		for i := range objects {
			exists[i] = objects[i].State() != Untracked
		}
		left = append(left, exists)
	}
	return left
}

func collect(m *Machine[int, int], now Time) Time {
	unused := Facts{Use: Unused}
	for at, ok := m.Deadline(); ok; at, ok = m.Deadline() {
		now = max(now, at)
		o := m.Next(now)
		isDone, isDue := m.Ripen(o)
		if !isDone && m.Judge(o, unused, now, false) == Remove {
			m.Drop(o)
		}
		if isDue {
			for _, member := range m.Begin(o, false).Members {
				m.Drop(member)
			}
		}
	}
	return now
}

// drawHistory returns what some processes do, as an engine that sees everything reports it.
func drawHistory(t *rapid.T) (acts, deaths []step) {
	access := rapid.SampledFrom([]Access{ForReading, ForWriting, ForBoth})
	for file := range filesOfAHistory {
		maker := rapid.IntRange(0, processes-1).Draw(t, "maker")
		made := Act{Deed: Made, ByMaker: true, InRoot: true, Access: access.Draw(t, "access")}
		acts = append(acts, step{Process: maker, File: file, Act: made})
		if made.Access == ForBoth && rapid.Bool().Draw(t, "segment") {
			acts = append(acts, step{Process: maker, File: file, Act: Act{Deed: Sized, ByMaker: true, InRoot: true}})
		}
		for _, opener := range rapid.SliceOfN(rapid.IntRange(0, processes-1), 0, 2).Draw(t, "openers") {
			acts = append(acts, step{Process: opener, File: file, Act: Act{Deed: Opened, Access: access.Draw(t, "access")}})
		}
	}
	for _, process := range rapid.Permutation([]int{0, 1, 2, 3}).Draw(t, "order") {
		deaths = append(deaths, step{Process: process, End: rapid.SampledFrom([]End{Succeeded, Failed, Killed}).Draw(t, "end")})
	}
	return acts, deaths
}

// blur returns the history as a worse engine might report it. Only that a file
// was made or opened always comes: an engine that may miss that keeps the file.
func blur(t *rapid.T, acts, deaths []step) []step {
	var history, late []step
	for _, s := range acts {
		if rapid.Bool().Draw(t, "unknown access") {
			s.Act.Access = UnknownAccess
		}
		s.Act.MaybeBeforeExec = s.Act.Deed != Sized && rapid.Bool().Draw(t, "unsure")
		if s.Act.Deed != Sized || rapid.Bool().Draw(t, "in time") {
			history = append(history, s)
		} else if rapid.Bool().Draw(t, "at all") {
			late = append(late, s)
		}
	}
	soonest := len(history)
	for _, s := range deaths {
		if rapid.IntRange(0, 3).Draw(t, "unknown end") == 3 {
			s.End = Unknown
		}
		s.HeirUnknown = rapid.IntRange(0, 7).Draw(t, "unknown heir") == 7
		history = append(history, s)
	}
	for _, s := range late {
		history = slices.Insert(history, rapid.IntRange(soonest, len(history)).Draw(t, "when"), s)
	}
	return history
}

func TestAFactThatComesLateOrNeverOnlyKeepsMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policy := rapid.SampledFrom([]Policy{{}, {KeepPlain: true}, {CrashedOnly: true}}).Draw(t, "policy")
		policy.Grace = time.Second
		acts, deaths := drawHistory(t)
		blurred := blur(t, acts, deaths)
		exact, late := survivors(policy, slices.Concat(acts, deaths)), survivors(policy, blurred)
		for death := range exact {
			for file := range filesOfAHistory {
				if exact[death][file] && !late[death][file] {
					t.Fatalf("file %d is gone after death %d of %+v", file, death, blurred)
				}
			}
		}
	})
}
