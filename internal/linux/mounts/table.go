package mounts

import (
	"fmt"
	"os"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// RootOfTmpfs is the inode number of a tmpfs's root.
const RootOfTmpfs = 1

// Table is the part of a mount table that leads to any tmpfs.
type Table struct {
	Tmpfs      []Tmpfs
	Namespaces map[uint64]Bind // the mount namespaces that are bound to a file, by inode
}

// Tmpfs is a mount of a tmpfs.
type Tmpfs struct {
	ID      int
	Device  uint64
	Dir     string
	IsRoot  bool // it shows all of the tmpfs
	Covered bool // another mount is on top of it
}

// Bind is a mount of a namespace.
type Bind struct {
	Device uint64
	Dir    string
}

// At returns the tmpfs that shows at dir, or zero.
func (t Table) At(dir string) Tmpfs {
	for _, m := range t.Tmpfs {
		if m.Dir == dir && !m.Covered {
			return m
		}
	}
	return Tmpfs{}
}

// OwnTable returns the mounts of this process.
func OwnTable() (Table, error) {
	file, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return Table{}, err
	}
	return readTable(file)
}

// readTable reads a mountinfo file, and closes it.
func readTable(file *os.File) (Table, error) {
	defer file.Close()
	all, err := mountinfo.GetMountsFromReader(file, nil)
	byID, covered := map[int]*mountinfo.Info{}, map[int]bool{}
	for _, m := range all {
		byID[m.ID] = m
	}
	for _, m := range all {
		if parent := byID[m.Parent]; parent != nil && parent != m && parent.Mountpoint == m.Mountpoint {
			covered[parent.ID] = true
		}
	}
	table := Table{Namespaces: map[uint64]Bind{}}
	for _, m := range all {
		device := unix.Mkdev(uint32(m.Major), uint32(m.Minor))
		switch m.FSType {
		case "tmpfs":
			hidden := covered[m.ID] || covered[m.Parent] && byID[m.Parent].Mountpoint != m.Mountpoint
			table.Tmpfs = append(table.Tmpfs, Tmpfs{m.ID, device, m.Mountpoint, m.Root == "/", hidden})
		case "nsfs":
			var inode uint64
			if _, err := fmt.Sscanf(m.Root, "mnt:[%d]", &inode); err == nil {
				table.Namespaces[inode] = Bind{device, m.Mountpoint}
			}
		}
	}
	return table, err
}

// FilesystemID returns the id that statfs gives a filesystem. That of a tmpfs is
// random, from Linux 5.13 on.
func FilesystemID(st *unix.Statfs_t) uint64 {
	return uint64(uint32(st.Fsid.Val[0]))<<32 | uint64(uint32(st.Fsid.Val[1]))
}
