package control

// ByUser splits a Usage by owner.
type ByUser map[uint32]Usage

// Merge counts the objects of another.
func (b ByUser) Merge(other ByUser) {
	for uid, usage := range other {
		b[uid] = b[uid].Plus(usage)
	}
}

// Census counts objects by state and by owner.
type Census struct {
	ByState ByState
	ByUser  ByUser
}

// Add counts one object.
func (c *Census) Add(state string, owner uint32, bytes int64) {
	if c.ByUser == nil {
		c.ByUser = ByUser{}
	}
	c.ByState.Add(state, bytes)
	c.ByUser[owner] = c.ByUser[owner].Plus(Usage{1, bytes})
}

// User is what one owner has now.
type User struct {
	UID      uint32 `json:"uid"`
	Files    Usage  `json:"files"`
	Segments Usage  `json:"segments"`
}

// Bytes returns the memory that the user takes.
func (u User) Bytes() int64 { return u.Files.Bytes + u.Segments.Bytes }
