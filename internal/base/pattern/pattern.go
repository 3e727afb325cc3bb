// Package pattern finds the glob that a family of paths have in common, such as
// psm_* for psm_4f1c09aa and psm_77e01b2c. It needs one path at a time.
//
// A glob of this package works as it is in keep=, and between single quotes in a
// shell. As for keep=, one that matches a directory matches all below it.
package pattern

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// These bound the size of what is kept of a path, in bytes.
const (
	maxPrefix = 160
	maxWord   = 32
)

// Pattern is Prefix*Suffix, or without Wild only Prefix.
type Pattern struct {
	Prefix string `json:"prefix,omitempty"`
	Suffix string `json:"suffix,omitempty"`
	Wild   bool   `json:"wild,omitempty"`
}

// String returns the glob.
func (p Pattern) String() string {
	if p.Wild {
		return p.Prefix + "*" + p.Suffix
	}
	return p.Prefix
}

// Exact returns the narrowest pattern of a path. It has ? for each character
// that a glob, an option or a shell would take for something else.
func Exact(path string) Pattern {
	plain := strings.Map(func(r rune) rune {
		if inWord(r) || strings.ContainsRune("/._-+@=%~", r) {
			return r
		}
		return '?'
	}, path)
	if len(plain) > maxPrefix {
		return Pattern{Prefix: cut(plain, maxPrefix), Wild: true}
	}
	return Pattern{Prefix: plain, Wild: plain == ""}
}

// Of returns the pattern of a path and its likely relatives. The words with a
// digit in them are taken to vary, unless that would leave no word at all.
func Of(path string) Pattern {
	p := Exact(path)
	plain := p.Prefix
	first, last := strings.IndexFunc(plain, isDigit), strings.LastIndexFunc(plain, isDigit)
	if first < 0 {
		return p
	}
	start, end := len(trimLastWord(plain[:first])), len(plain)-len(trimFirstWord(plain[last:]))
	if start == 0 {
		start = len(leadingName(plain))
	}
	if p.Wild {
		end = len(plain)
	}
	if wider := starred(plain[:start], plain[start:end], plain[end:]); wider.HasWord() {
		return wider
	}
	return p
}

// HasWord reports whether p asks for any letter.
func (p Pattern) HasWord() bool { return strings.ContainsFunc(p.Prefix+p.Suffix, unicode.IsLetter) }

// starred returns the pattern that has a star in place of middle. A star matches
// no slash, so then it has to end the glob, and match a directory.
func starred(prefix, middle, suffix string) Pattern {
	if strings.Contains(middle, "/") || len(suffix) > maxWord {
		suffix = ""
	}
	return Pattern{strings.Clone(prefix), strings.Clone(suffix), true}
}

// Merge returns a pattern that matches whatever p or q does.
func (p Pattern) Merge(q Pattern) Pattern {
	if p == q {
		return p
	}
	a, b := p.String(), q.String()
	n := 0
	for n < min(len(p.Prefix), len(q.Prefix)) && a[n] == b[n] {
		n++
	}
	prefix := cut(a, n)
	splitsWord := startsInWord(a[len(prefix):]) || startsInWord(b[len(prefix):])
	if whole := trimLastWord(prefix); splitsWord && whole != "" {
		prefix = whole
	} else if splitsWord {
		prefix = leadingName(prefix)
	}
	a, b = a[len(prefix):], b[len(prefix):]
	n = 0
	for n < min(len(a), len(b)) && a[len(a)-1-n] == b[len(b)-1-n] && a[len(a)-1-n] != '*' {
		n++
	}
	suffix := trimFirstWord(strings.ToValidUTF8(a[len(a)-n:], ""))
	return starred(prefix, a[:len(a)-len(suffix)]+b[:len(b)-len(suffix)], suffix)
}

// Family returns what a path has in common with its relatives: its first word and
// the character after that. It is empty if the path starts with no such word.
func Family(path string) string {
	plain := Exact(path).Prefix
	rest := strings.TrimLeft(strings.TrimPrefix(plain, "sem."), "._") // every semaphore's name starts so
	word := rest[:len(rest)-len(trimFirstWord(rest))]
	switch {
	case strings.HasPrefix(word, "tmp") && word != "tmp": // the rest is random
		word = "tmp"
	case strings.ContainsFunc(word, isDigit):
		word = leadingName(word)
	case word != rest:
		word = rest[:len(word)+1]
	}
	return cut(plain[:len(plain)-len(rest)]+word, maxWord)
}

// Extension returns the end of a path from its last dot, if that is a short word.
func Extension(path string) string {
	end := path[max(strings.LastIndexByte(path, '.'), 0):]
	if len(end) > 5 || !strings.HasPrefix(end, ".") || !startsInWord(end[1:]) || isDigit(rune(end[1])) {
		return ""
	}
	return Exact(end).Prefix
}

// leadingName returns the letters that s starts with, unless they look like chance.
func leadingName(s string) string {
	letters := s[:len(s)-len(strings.TrimLeftFunc(s, unicode.IsLetter))]
	if len(letters) < 3 || strings.Trim(letters, "abcdefABCDEF") == "" {
		return ""
	}
	return letters
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

func inWord(r rune) bool { return isDigit(r) || unicode.IsLetter(r) }

func startsInWord(s string) bool {
	r, _ := utf8.DecodeRuneInString(s)
	return inWord(r)
}

func trimFirstWord(s string) string { return strings.TrimLeftFunc(s, inWord) }

func trimLastWord(s string) string { return strings.TrimRightFunc(s, inWord) }

// cut returns a copy of the whole characters in the first n bytes of s.
func cut(s string, n int) string {
	return strings.Clone(strings.ToValidUTF8(s[:min(n, len(s))], ""))
}
