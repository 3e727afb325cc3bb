// Package text makes other people's bytes, such as file and command names,
// safe to show.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Escape returns s for a terminal or a log: control and other invisible
// characters, invalid UTF-8 and backslashes are written as in a Go string.
func Escape(s string) string {
	return rewrite(s, func(r rune) bool { return r == '\\' || !strconv.IsPrint(r) })
}

// Valid returns s as valid UTF-8, with each invalid byte written as \xNN.
func Valid(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return rewrite(s, func(rune) bool { return false })
}

func rewrite(s string, escape func(rune) bool) string {
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && n == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case escape(r):
			quoted := strconv.QuoteRune(r)
			b.WriteString(quoted[1 : len(quoted)-1])
		default:
			b.WriteString(s[:n])
		}
		s = s[n:]
	}
	return b.String()
}
