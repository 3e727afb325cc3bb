package view

import (
	"regexp"
	"strings"
)

// helpColumns is the width of a help page, in a terminal or not.
const helpColumns = 80

// term is the start of a line of a list, up to where its explanation begins.
var term = regexp.MustCompile(`^ +(\S.{0,38}?  +)?`)

// Help returns a help page with its long lines broken.
func Help(page string) string {
	lines, inExamples := strings.Split(strings.ReplaceAll(page, "\t", "    "), "\n"), false
	for i, line := range lines {
		if !isIndented(line) && line != "" {
			inExamples = line == "Examples:"
		}
		switch {
		case cells(line) <= helpColumns:
		case inExamples && !strings.Contains(line, "#"):
			lines[i] = strings.ReplaceAll("  "+Terminal{Columns: helpColumns - 2}.Wrap(strings.TrimSpace(line), 4), "\n", " \\\n")
		case inExamples:
			command, comment, _ := strings.Cut(line, "#")
			lines[i] = "  " + strings.ReplaceAll(Terminal{Columns: helpColumns - 4}.Wrap("#"+comment, 0), "\n", "\n  # ") + "\n" + strings.TrimRight(command, " ")
		case isIndented(line):
			start := term.FindString(line)
			lines[i] = start + Terminal{Columns: helpColumns}.Wrap(line[len(start):], len(start))
		default:
			lines[i] = Terminal{Columns: helpColumns}.Wrap(line, 0)
			// What is left over starts the paragraph's next line.
			if end := strings.LastIndexByte(lines[i], '\n'); i+1 < len(lines) && lines[i+1] != "" && !isIndented(lines[i+1]) {
				lines[i], lines[i+1] = lines[i][:end], lines[i][end+1:]+" "+lines[i+1]
			}
		}
	}
	return strings.Join(lines, "\n")
}

func isIndented(line string) bool { return strings.HasPrefix(line, " ") }
