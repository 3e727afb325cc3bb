package fusedev

import "shmgc/internal/base/checked"

// suspectDeaths is how many workers must have died over a request for DropSuspects.
const suspectDeaths = 5

// DropSuspects has Resume fail the requests over which several workers have died, without trying them again.
func (c *Conn) DropSuspects() {
	for _, s := range c.left {
		if s.mem[deathsOffset] >= suspectDeaths {
			s.mem[deathsOffset] = maxDeaths
		}
	}
}

// crashIfPoison has every worker of a test build die over one kind of request.
func (r *Request) crashIfPoison() {
	const opSymlink = 6
	if checked.Enabled && r.Header().Opcode == opSymlink {
		checked.CrashAt(checked.EverySymlink)
	}
}
