package lease

import "strings"

// EachAlias calls fn with each name that is set aside, until that fails.
func (r *Removal) EachAlias(fn func(dir int, alias string, inode uint64) error) error {
	for _, p := range r.places {
		if err := p.In(func(dir int) error { return fn(dir, p.alias, p.Inode) }); err != nil {
			return err
		}
		r.step()
	}
	return nil
}

// Unalias returns the name that an alias spells out, and any other name as it is.
func Unalias(name string) string {
	if IsAlias(name) {
		if base, ok := strings.CutPrefix(name[len(aliasPrefix)+keyLength:], "-"); ok && base != "" {
			return base
		}
	}
	return name
}
