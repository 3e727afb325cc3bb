//go:build apps

// Package apps_test runs real applications on shmgc. Run it with make test-apps.
package apps_test

import (
	"os"
	"testing"

	. "shmgc/tests/harness"
)

func TestMain(m *testing.M) { os.Exit(Main(m)) }
