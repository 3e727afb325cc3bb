package supervisor

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/syslog"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"shmgc/internal/base/logs"
	"shmgc/internal/linux/proc"
	"shmgc/mountopts"
)

// BackgroundStage is the first argument of the process that runs Background.
const BackgroundStage = "__supervisor"

// Serve mounts and supervises as a service does: it obeys signals, tells
// systemd, and calls ready once the mount serves.
func Serve(dir string, config mountopts.Config, log *os.File, ready func(warnings []string)) error {
	signals := catchSignals()
	// Workers inherit this. It takes CAP_SYS_RESOURCE, and the unit file sets it too.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0)

	s, err := Mount(Options{Dir: dir, Config: config, Log: log})
	if err != nil {
		return err
	}
	if config.Holders == "cgroup" {
		if warning := proc.UnitWarning(); warning != "" {
			s.log.Warn(warning)
			s.Warnings = append(s.Warnings, warning)
		}
	}
	if err := os.Chdir("/"); err != nil {
		s.log.Warn("cannot leave the working directory", "error", err)
	}
	_, _ = systemd.SdNotify(true, systemd.SdNotifyReady) // systemd times out if it matters
	ready(s.Warnings)
	go s.obey(signals)
	return s.Run()
}

func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	signal.Ignore(unix.SIGPIPE)
	return signals
}

func (s *Supervisor) obey(signals <-chan os.Signal) {
	for sig := range signals {
		if sig == unix.SIGHUP {
			s.Upgrade()
		} else {
			s.Stop()
		}
	}
}

// OpenLog opens the file of the log= option, or returns fallback if there is none.
func OpenLog(config mountopts.Config, fallback *os.File) (*os.File, error) {
	if config.Log == "" {
		return fallback, nil
	}
	log, err := os.OpenFile(config.Log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("log=: %w; name a file that can be written", err)
	}
	return log, nil
}

// The background process reports on descriptor 3, with one of these first.
const (
	reportMounted = "+" // and a warning a line
	reportFailed  = "-" // and the cause
)

// Detach runs Background in a new process, and returns once its mount serves.
func Detach(dir string, config mountopts.Config) (warnings []string, err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	// Descriptors that the caller left open must not stay open for the mount's life.
	_ = unix.CloseRange(3, ^uint(0)>>32, unix.CLOSE_RANGE_CLOEXEC)
	cmd := exec.Command("/proc/self/exe", BackgroundStage, dir, config.String(), commandOf(config))
	cmd.Args[0], cmd.ExtraFiles, cmd.SysProcAttr = "shmgc", []*os.File{w}, &syscall.SysProcAttr{Setsid: true}
	err = cmd.Start()
	w.Close()
	if err != nil {
		return nil, err
	}
	report, _ := io.ReadAll(r) // an empty report is dealt with below
	if lines, ok := strings.CutPrefix(string(report), reportMounted); ok {
		return strings.FieldsFunc(lines, func(r rune) bool { return r == '\n' }), nil
	}
	err = cmd.Wait()
	if cause, ok := strings.CutPrefix(string(report), reportFailed); ok {
		return nil, errors.New(cause)
	}
	return nil, fmt.Errorf("the daemon ended before it served (%w); try -f to see its log", err)
}

func commandOf(config mountopts.Config) string {
	switch {
	case config.Replace:
		return "replace"
	case config.Watch:
		return "watch"
	}
	return "mount"
}

// Background is Serve for Detach. args are the directory, the options and the command.
func Background(args []string) error {
	if len(args) != 3 {
		return errors.New("a supervisor can be started only by shmgc mount")
	}
	_ = os.WriteFile("/proc/self/comm", []byte("shmgc"), 0) // instead of "exe"
	unix.CloseOnExec(3)
	report := os.NewFile(3, "report")
	config, err := mountopts.ParseFor(args[2] != "mount", args[1])
	config.Replace = args[2] == "replace"
	var log *os.File
	if err == nil {
		log, err = OpenLog(config, nil)
	}
	if err == nil && log == nil {
		var drain func()
		log, drain, err = openSyslog()
		if err == nil {
			defer drain()
		}
	}
	if err == nil {
		err = Serve(args[0], config, log, func(warnings []string) {
			fmt.Fprint(report, reportMounted, strings.Join(warnings, "\n"))
			report.Close()
		})
	}
	if err != nil {
		fmt.Fprint(report, reportFailed, err)
	}
	return err
}

// openSyslog returns a file whose lines go to syslog whenever there is one, and
// a function that waits for the last of them.
func openSyslog() (log *os.File, drain func(), err error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		var sink *syslog.Writer
		for lines := bufio.NewReader(r); ; {
			line, err := lines.ReadString('\n')
			if err != nil {
				return
			}
			if sink == nil { // at boot the mount may come first
				sink, _ = syslog.New(syslog.LOG_DAEMON|syslog.LOG_INFO, "shmgc")
			}
			isInfo := logs.IsInfo(line)
			if strings.HasPrefix(line, "time=") { // syslog adds its own
				_, line, _ = strings.Cut(line, " ")
			}
			switch {
			case sink == nil:
			case isInfo:
				_ = sink.Info(line) // there is nowhere to report it
			default:
				_ = sink.Warning(line)
			}
		}
	}()
	return w, func() {
		w.Close()
		select {
		case <-done:
		case <-time.After(time.Second):
		}
	}, nil
}
