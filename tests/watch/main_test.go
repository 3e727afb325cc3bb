package watch_test

import (
	"os"
	"testing"

	"shmgc/tests/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }
