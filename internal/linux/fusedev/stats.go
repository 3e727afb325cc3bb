package fusedev

import (
	"fmt"
	"math/bits"
	"time"
)

// Stats counts the requests that this worker has handled.
type Stats struct {
	byOpcode [64]uint64
	// latency[i] counts those whose handler took less than 4^i µs, and no less
	// than a quarter of that. The last bucket has no bound.
	latency [12]uint64
	Total   time.Duration
}

// Latency returns how many requests there were, and how many took less than so many seconds.
func (s Stats) Latency() (count uint64, below map[float64]uint64) {
	below = map[float64]uint64{}
	for i, n := range s.latency {
		count += n
		if i < len(s.latency)-1 {
			below[(time.Microsecond << (2 * i)).Seconds()] = count
		}
	}
	return count, below
}

func (s *Stats) count(opcode uint32, took time.Duration) {
	s.byOpcode[min(int(opcode), len(s.byOpcode)-1)]++
	bucket := (bits.Len64(uint64(took/time.Microsecond)) + 1) / 2
	s.latency[min(bucket, len(s.latency)-1)]++
	s.Total += took
}

// Stats returns the counts. The caller holds the lock.
func (c *Conn) Stats() Stats { return c.stats }

// Requests returns the counts by the name of the request.
func (s Stats) Requests() map[string]uint64 {
	counts := map[string]uint64{}
	for opcode, n := range s.byOpcode {
		name, ok := opcodeNames[opcode]
		if !ok {
			name = fmt.Sprintf("OPCODE_%d", opcode)
		}
		if n > 0 {
			counts[name] += n
		}
	}
	return counts
}

var opcodeNames = map[int]string{
	1: "LOOKUP", 2: "FORGET", 3: "GETATTR", 4: "SETATTR", 5: "READLINK", 6: "SYMLINK", 8: "MKNOD", 9: "MKDIR",
	10: "UNLINK", 11: "RMDIR", 12: "RENAME", 13: "LINK", 14: "OPEN", 15: "READ", 16: "WRITE", 17: "STATFS",
	18: "RELEASE", 20: "FSYNC", 21: "SETXATTR", 22: "GETXATTR", 23: "LISTXATTR", 24: "REMOVEXATTR", 25: "FLUSH",
	27: "OPENDIR", 28: "READDIR", 29: "RELEASEDIR", 30: "FSYNCDIR", 35: "CREATE", 36: "INTERRUPT", 39: "IOCTL",
	40: "POLL", 42: "FORGET", 43: "FALLOCATE", 45: "RENAME", 46: "LSEEK", 47: "COPY_FILE_RANGE", 51: "TMPFILE", 52: "STATX",
}
