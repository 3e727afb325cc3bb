package lease

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/linux/proc"
)

// The hidden names say all that it takes to settle a Removal whose process has died.
// Each is aliasPrefix and then one of
//
//	KEY-NAME   it is to be put back as NAME
//	KEY+INDEX  likewise, with a long name in the attribute trusted.shmgc.KEY+INDEX
//	KEY        it and all the others are to be unlinked instead
//
// A Removal has three keys, each the hash of the next, so that nobody can forge a
// step that it has yet to take. The first is for all but the oldest file. The second
// is for that, and so says that all are set aside. The third stands alone.
const (
	aliasPrefix = ".shmgc-removing-"
	keyLength   = 13
	attrPrefix  = "trusted.shmgc."
)

type keys struct{ others, oldest, final string }

func newKeys() keys { return keysFrom("r" + rand.Text()[:keyLength-1]) }

func keysFrom(final string) keys { return keys{hash(hash(final)), hash(final), final} }

// hash returns a key. That starts with a letter, where earlier releases have a number.
func hash(key string) string {
	sum := sha256.Sum256([]byte(key))
	return "r" + base32.StdEncoding.EncodeToString(sum[:])[:keyLength-1]
}

// IsAlias reports whether a name is one that a Removal gives.
func IsAlias(name string) bool {
	return strings.HasPrefix(name, aliasPrefix+"r") && len(name) >= len(aliasPrefix)+keyLength
}

// alias returns the hidden name for base, which is in dir.
func (k keys) alias(dir, index int, base string) string {
	key := k.others
	if index == 0 {
		key = k.oldest
	}
	if alias := aliasPrefix + key + "-" + base; len(alias) <= unix.NAME_MAX {
		return alias
	}
	key = fmt.Sprint(key, "+", index)
	_ = unix.Lsetxattr(proc.FDPath(dir)+"/"+base, attrPrefix+key, []byte(base), 0) // or else Recover leaves it
	return aliasPrefix + key
}

// readAlias turns a place whose Base IsAlias into the one that was set aside. Base is empty if it is not known.
func readAlias(p Place) (key string, _ Place) {
	text := p.Base[len(aliasPrefix):]
	p.alias, p.Base = p.Base, ""
	if base, ok := strings.CutPrefix(text[keyLength:], "-"); ok {
		p.Base = base
	} else if strings.HasPrefix(text[keyLength:], "+") {
		_ = p.In(func(dir int) error {
			var base [unix.NAME_MAX]byte
			size, err := unix.Lgetxattr(proc.FDPath(dir)+"/"+p.alias, attrPrefix+text, base[:])
			p.Base = string(base[:max(size, 0)])
			return err
		})
	}
	return text[:keyLength], p
}

// Recover settles the removals that were cut short. found are all the names on a
// filesystem for which IsAlias holds.
func Recover(found []Place, progress func()) {
	byKey, decided := map[string][]Place{}, map[string]Place{}
	for _, alias := range found {
		key, p := readAlias(alias)
		if p.alias == aliasPrefix+key {
			decided[key] = p
		} else {
			byKey[key] = append(byKey[key], p)
		}
	}
	// What cannot be done is tried again by the next.
	for final, last := range decided {
		others := keysFrom(final).others
		_ = (&Removal{Progress: progress, places: append([]Place{last}, byKey[others]...)}).unlink()
		delete(byKey, others)
	}
	for key, oldest := range byKey {
		others, allAreAside := byKey[hash(key)]
		if !allAreAside {
			continue
		}
		r := &Removal{Progress: progress, places: slices.Concat(oldest, inOrder(others))}
		if r.Superseded() {
			_ = r.unlink() // the oldest last, so that the next would come to the same end
		} else {
			_ = r.putBack()
		}
		delete(byKey, key)
		delete(byKey, hash(key))
	}
	for _, places := range byKey {
		_ = (&Removal{Progress: progress, places: inOrder(places)}).putBack()
	}
}

func inOrder(places []Place) []Place {
	slices.SortFunc(places, func(a, b Place) int { return cmp.Compare(a.Inode, b.Inode) })
	journalsLast(places)
	return places
}
