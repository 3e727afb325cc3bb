package text

import "strings"

// Unquoted drops the spaces and quotes around all of s, which Docker's --env-file and Compose's lists leave there.
func Unquoted(s string) string {
	s = strings.TrimSpace(s)
	for _, quote := range []string{`"`, "'"} {
		if strings.Count(s, quote) == 2 && strings.HasPrefix(s, quote) && strings.HasSuffix(s, quote) {
			return strings.Trim(s, quote)
		}
	}
	return s
}
