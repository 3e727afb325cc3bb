package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "shmgc/tests/harness"
)

func TestDocsLinkToHeadingsThatExist(t *testing.T) {
	e := &Env{TB: t}
	pages, err := filepath.Glob(Root() + "/docs/*.md")
	e.Must(err)
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	for _, page := range append(pages, Root()+"/README.md") {
		text, err := os.ReadFile(page)
		e.Must(err)
		for _, found := range link.FindAllStringSubmatch(string(text), -1) {
			file, anchor := page, found[2]
			if found[1] != "" {
				file = filepath.Join(filepath.Dir(page), found[1])
			}
			if target, err := os.ReadFile(file); err != nil || anchor != "" && !slices.Contains(anchors(string(target)), anchor) {
				t.Errorf("%s: %s leads nowhere", page, found[0])
			}
		}
	}
}

func anchors(page string) (all []string) {
	page = regexp.MustCompile("(?s)```.*?```").ReplaceAllString(page, "")
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}
