package proc

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// answerAfter returns a read that takes so long.
func answerAfter(d time.Duration) func() (bool, error) {
	return func() (bool, error) {
		time.Sleep(d)
		return true, nil
	}
}

func TestSlowReadCostsAPatientCallerNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pid = -1
		if _, err := AtOnce(pid, answerAfter(time.Minute), nil); !errors.Is(err, ErrStuck) {
			t.Errorf("the slow read gave %v", err)
		}
		if answered, err := Promptly(pid, answerAfter(time.Second), nil); !answered {
			t.Errorf("the patient read gave %v", err)
		}
		time.Sleep(time.Hour)
	})
}

func TestProcessThatIsStuckIsWaitedForOnce(t *testing.T) {
	type ask func(int, func() (bool, error), func(bool)) (bool, error)
	for name, c := range map[string]struct{ first, second ask }{
		"both_hurried":         {AtOnce[bool], AtOnce[bool]},
		"both_patient":         {Promptly[bool], Promptly[bool]},
		"patient_then_hurried": {Promptly[bool], AtOnce[bool]},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const pid = -1
				_, _ = c.first(pid, answerAfter(time.Minute), nil)
				start := time.Now()
				if _, err := c.second(pid, answerAfter(time.Minute), nil); !errors.Is(err, ErrStuck) || time.Since(start) > 0 {
					t.Errorf("the second read gave %v after %v", err, time.Since(start))
				}
				time.Sleep(time.Hour)
				if answered, err := c.second(pid, answerAfter(0), nil); !answered {
					t.Errorf("once the process had answered, a read gave %v", err)
				}
			})
		})
	}
}
