package lease

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// The hidden names say all that it takes to settle a Removal whose process has died:
//
//	.shmgc-removing-ID-NAME   is to be put back as NAME
//	.shmgc-removing-ID+INDEX  likewise, with a long name in the attribute trusted.shmgc.ID+INDEX
//	.shmgc-removing-ID        says that all with this ID are to be unlinked instead
const (
	aliasPrefix = ".shmgc-removing-"
	idLength    = 9
	attrPrefix  = "trusted.shmgc."
)

// newID starts with a letter. Earlier releases have a number there, and do not say the name.
func newID() string { return "r" + rand.Text()[:idLength-1] }

// IsAlias reports whether a name is one that a Removal gives.
func IsAlias(name string) bool {
	return strings.HasPrefix(name, aliasPrefix+"r") && len(name) >= len(aliasPrefix)+idLength
}

// makeAlias returns the hidden name for base, which is in dir.
func makeAlias(dir int, id string, index int, base string) string {
	if alias := aliasPrefix + id + "-" + base; len(alias) <= unix.NAME_MAX {
		return alias
	}
	key := fmt.Sprint(id, "+", index)
	_ = unix.Lsetxattr(proc.FDPath(dir)+"/"+base, attrPrefix+key, []byte(base), 0) // or else Recover leaves it
	return aliasPrefix + key
}

// readAlias turns a place whose Base IsAlias into the one that was set aside. Base is empty if it is not known.
func readAlias(p Place) (id string, _ Place) {
	key := p.Base[len(aliasPrefix):]
	p.alias, p.Base = p.Base, ""
	if base, ok := strings.CutPrefix(key[idLength:], "-"); ok {
		p.Base = base
	} else if strings.HasPrefix(key[idLength:], "+") {
		_ = p.In(func(dir int) error {
			var base [unix.NAME_MAX]byte
			size, err := unix.Lgetxattr(proc.FDPath(dir)+"/"+p.alias, attrPrefix+key, base[:])
			p.Base = string(base[:max(size, 0)])
			return err
		})
	}
	return key[:idLength], p
}

// Recover settles the removals that were cut short. found are all the names on a
// filesystem for which IsAlias holds.
func Recover(found []Place, progress func()) {
	byID := map[string][]Place{}
	for _, alias := range found {
		id, p := readAlias(alias)
		byID[id] = append(byID[id], p)
	}
	for id, places := range byID {
		r := Removal{Progress: progress, places: places}
		if mark := slices.IndexFunc(places, func(p Place) bool { return p.alias == aliasPrefix+id }); mark >= 0 {
			places[0], places[mark] = places[mark], places[0]
			_ = r.unlink() // what is left is tried again by the next
			continue
		}
		r.places = slices.DeleteFunc(places, func(p Place) bool { return p.Base == "" || strings.Contains(p.Base, "/") })
		slices.SortFunc(r.places, func(a, b Place) int { return cmp.Compare(a.Inode, b.Inode) })
		journalsLast(r.places)
		_ = r.putBack()
	}
}
