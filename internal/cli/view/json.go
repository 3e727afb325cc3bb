package view

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strconv"
	"unicode/utf16"
)

// JSON writes v on one line. It also escapes the invisible characters that JSON
// allows, since JSON gets printed on terminals too.
func JSON(w io.Writer, v any) error { return writeJSON(w, "", v, "\n") }

// JSONArray is JSON for an array that is too large to be kept in memory as text.
func JSONArray[T any](w io.Writer, items iter.Seq[T]) error {
	before, end := "[", "[]\n"
	for item := range items {
		if err := writeJSON(w, before, item, ""); err != nil {
			return err
		}
		before, end = ",", "]\n"
	}
	_, err := io.WriteString(w, end)
	return err
}

func writeJSON(w io.Writer, before string, v any, after string) error {
	encoded, err := json.Marshal(v)
	if err != nil {
		return err
	}
	out := append(make([]byte, 0, len(encoded)+2), before...)
	for _, r := range string(encoded) {
		if strconv.IsPrint(r) {
			out = append(out, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	_, err = w.Write(append(out, after...))
	return err
}
