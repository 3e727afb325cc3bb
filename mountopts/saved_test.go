package mountopts

import (
	"reflect"
	"testing"
)

// A worker reads with ParseFor what any release has saved.
func TestParseForReadsAllThatParseSavedDoes(t *testing.T) {
	for text, watch := range map[string]bool{
		"grace=2s,holders=family,keep=a b,keep=c;d,sysv=shim,passthrough=auto": false,
		"grace=2s,holders=family,keep=a b,sysv=all,only=kubepods*":             true,
	} {
		want, wantErr := ParseSaved(text)
		if got, err := ParseFor(watch, text); err != nil || wantErr != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v (%v), want %+v (%v)", text, got, err, want, wantErr)
		}
	}
}
