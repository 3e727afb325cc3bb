package link

import (
	"context"
	"fmt"
	"os/exec"
	"time"
)

// CheckTime is how long a program may take over CheckArg.
const CheckTime = 20 * time.Second

// CheckProgram fails unless the program at path can be a worker.
func CheckProgram(path string) error {
	ctx, cancel := context.WithTimeout(context.Background(), CheckTime)
	defer cancel()
	if err := exec.CommandContext(ctx, path, Stage, CheckArg).Run(); err != nil {
		return fmt.Errorf("the installed program cannot be a worker: %w", err)
	}
	return nil
}
