package pattern_test

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"shmgc/gc"
	"shmgc/internal/base/pattern"
	"shmgc/mountopts"
)

func merged(paths []string) pattern.Pattern {
	p := pattern.Of(paths[0])
	for _, path := range paths[1:] {
		p = p.Merge(pattern.Of(path))
	}
	return p
}

func TestRelativesShareAFamilyAndAPattern(t *testing.T) {
	for names, want := range map[string]string{
		"cache":                            "cache",
		"cache1 cache22":                   "cache*",
		"psm_4f1c09aa psm_abcdefab":        "psm_*",
		"img_00012.jpg":                    "img_*.jpg",
		"tmp.AbCdEf tmp.AbXyZw":            "tmp.*",
		"tmpab12cd tmpxyzzy":               "tmp*",
		"sem.mp-abc_defg sem.mp-0a1b2c3d":  "sem.mp-*",
		"data/cat.jpg data/dog.jpg":        "data/*.jpg",
		"data/cat/1.jpg data/dog/2.jpg":    "data/*",
		"job17/out job18/out":              "job*/out",
		"torch_12_345_0 torch_13_99_1":     "torch_*",
		"__KMP_REGISTERED_LIB_4242_1000":   "__KMP_REGISTERED_LIB_*",
		"12345":                            "12345",
		"12345 678":                        "*",
		"a,b's*\xff":                       "a?b?s??",
		"données-été données-hiver":        "données-*",
		"PostgreSQL.1234 PostgreSQL.99881": "PostgreSQL.*",
	} {
		paths := strings.Fields(names)
		if got := merged(paths).String(); got != want {
			t.Errorf("%q: got %q, want %q", paths, got, want)
		}
		if a, b := pattern.Family(paths[0]), pattern.Family(paths[len(paths)-1]); a != b {
			t.Errorf("%q are of the families %q and %q", paths, a, b)
		}
	}
}

func TestAPatternKeepsEveryPathThatWentIntoIt(t *testing.T) {
	piece := rapid.SampledFrom([]string{
		"a", "job", "sysv:", "é", "è", "数", "1", "07", "-", ".", "_", " ", ",", "'", `"`, "*", "?", "[!", `\`, "{a,b}", "\xff", "\xc3", "\n",
		strings.Repeat("long", 20),
	})
	name := rapid.Custom(func(t *rapid.T) string { return strings.Join(rapid.SliceOfN(piece, 1, 5).Draw(t, "pieces"), "") }).
		Filter(func(s string) bool { return s != "." && s != ".." })
	path := rapid.Custom(func(t *rapid.T) string { return strings.Join(rapid.SliceOfN(name, 1, 3).Draw(t, "names"), "/") })
	rapid.Check(t, func(t *rapid.T) {
		paths := rapid.SliceOfN(path, 1, 4).Draw(t, "paths")
		glob := merged(paths).String()
		config, err := mountopts.Parse("keep=" + glob)
		if err != nil || strings.ContainsAny(glob, "'\n") {
			t.Fatalf("keep=%s: %v", glob, err)
		}
		policy := gc.Policy{Keep: config.Keep}
		for _, path := range paths {
			if policy.Keeps(0, gc.Facts{Paths: []string{path}}) == "" {
				t.Fatalf("keep=%s does not keep %q", glob, path)
			}
		}
	})
}
