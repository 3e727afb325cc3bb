//go:build man

package main

import "github.com/spf13/cobra/doc"

// The generator of the manual is left out of the installed program, where its
// libraries would slow every start. The Makefile builds it with this tag.
func init() {
	stages["__man"] = func(args []string) error {
		root := newRoot()
		root.DisableAutoGenTag = true
		return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "shmgc", Manual: "shmgc manual"}, args[0])
	}
}
