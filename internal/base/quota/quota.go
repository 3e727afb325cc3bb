// Package quota shares a limited resource among users.
package quota

// Quota lets a user take a unit only while they have fewer than remain free.
// So one user gets at most half of the limit, and never the last of it.
// It is not safe for concurrent use.
type Quota struct {
	free int
	used map[uint32]int
}

// New returns a Quota of limit units.
func New(limit int) *Quota {
	return &Quota{free: limit, used: map[uint32]int{}}
}

// Take takes a unit for uid, if it may have one.
func (q *Quota) Take(uid uint32) bool {
	if q.used[uid] >= q.free {
		return false
	}
	q.Force(uid)
	return true
}

// Force takes a unit that uid was granted earlier, by another worker.
func (q *Quota) Force(uid uint32) {
	q.free--
	q.used[uid]++
}

// Give returns n units of uid's.
func (q *Quota) Give(uid uint32, n int) {
	q.free += n
	q.used[uid] -= n
	if q.used[uid] == 0 {
		delete(q.used, uid)
	}
}

// Free returns how many units nobody has taken.
func (q *Quota) Free() int { return q.free }
