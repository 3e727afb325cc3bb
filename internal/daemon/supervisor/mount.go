package supervisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"shmgc/internal/base/text"
	"shmgc/internal/control"
	"shmgc/internal/control/presence"
	"shmgc/internal/files/store"
	"shmgc/internal/linux/mounts"
	"shmgc/mountopts"
)

// prepare checks that dir can be mounted on, and clears dead mounts from it.
func prepare(dir string, log func(string, ...any)) (mounts.Place, error) {
	for {
		place, err := mounts.At(dir)
		switch {
		case errors.Is(err, unix.ENOENT):
			return place, errors.New("no such directory; create it first")
		case errors.Is(err, unix.ENOTDIR):
			return place, errors.New("not a directory; name one to mount on")
		case err != nil || !place.Top || place.Mount.FSType != control.FSType:
			return place, err
		}
		if err := control.Ping(place.Path); !errors.Is(err, control.ErrDead) {
			return place, errors.New("shmgc is already mounted there; umount it first, or change its options with -o remount")
		}
		if err := mounts.Detach(place.Path, place.Device); err != nil {
			return place, rights(fmt.Errorf("remove the dead mount: %w", err))
		}
		log("replacing a dead mount; restart containers that have it bound", "dir", place.Path)
	}
}

func rights(err error) error {
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w; mounting takes root (CAP_SYS_ADMIN), or use shmgc run for one command", err)
	}
	return err
}

// openStore returns the covered tmpfs where there is one, and else a new one.
func openStore(place mounts.Place, config mountopts.Config) (store.Mount, error) {
	if place.Mount.FSType == "hugetlbfs" {
		return store.Mount{}, errors.New("it is on hugetlbfs, and a mount would serve small pages in its place; " +
			"leave it as it is, or mount elsewhere with huge=always for transparent huge pages")
	}
	tmpfs := place.Top && place.Mount.FSType == "tmpfs" && place.Mount.Root == "/"
	covers := tmpfs && (len(config.Tmpfs) == 0 || config.LeaveTmpfs)
	err := checkNothingHidden(place, covers)
	hides, wouldHide := errors.AsType[hiddenFiles](err)
	switch {
	case wouldHide && tmpfs:
		name, _, _ := strings.Cut(config.Tmpfs[0], "=")
		return store.Mount{}, fmt.Errorf("%s needs a new tmpfs, which would hide %s; drop %s= or empty the directory",
			config.Tmpfs[0], text.Count(int(hides), "file"), name)
	case err != nil:
		return store.Mount{}, err
	case covers:
		return cover(place.Path, config.Tmpfs)
	}
	private, err := store.Private(config.Tmpfs)
	if err != nil || !config.LeaveTmpfs {
		return private, err
	}
	defer private.Close()
	if err := private.Attach(place.Path); err != nil {
		return store.Mount{}, fmt.Errorf("attach the tmpfs: %w", err)
	}
	return store.Cover(place.Path)
}

func cover(dir string, tmpfsOptions []string) (store.Mount, error) {
	covered, err := store.Cover(dir)
	if err != nil {
		return covered, err
	}
	if err := resize(covered.Root, tmpfsOptions); err != nil {
		covered.Close()
		return store.Mount{}, err
	}
	return covered, nil
}

// hiddenFiles is how many files a mount would hide.
type hiddenFiles int

func (h hiddenFiles) Error() string {
	return fmt.Sprintf("it is not the root of a tmpfs, so the mount would hide %s; empty the directory or choose another", text.Count(int(h), "file"))
}

// checkNothingHidden fails if a mount would hide another, or any file unless its store is what it covers.
func checkNothingHidden(place mounts.Place, covers bool) error {
	if covers && len(place.Below) > 0 {
		return fmt.Errorf("it would hide the mount at %s; unmount that first", place.Below[0])
	}
	if covers {
		return nil
	}
	entries, err := os.ReadDir(place.Path)
	if err != nil {
		return fmt.Errorf("see whether it would hide files: %w", err)
	}
	if len(entries) > 0 {
		return hiddenFiles(len(entries))
	}
	return nil
}

// announce says that a mount serves the tmpfs whose root is open, unless that has a
// watcher of its own. shmgc watch --all makes way.
func announce(root int, dir string) error {
	if err := presence.Announcer(root).Serve(); err != nil {
		return err
	}
	if watched, err := isWatched(root); err != nil || !watched {
		return err
	}
	if control.AskToYield(dir) == nil {
		return nil
	}
	// A watcher that was only about to begin has seen the mount, and withdrawn by itself.
	if watched, err := isWatched(root); err != nil || !watched {
		return err
	}
	return fmt.Errorf("%w; end that with shmgc watch --stop, or give size= for a tmpfs of the mount's own", presence.ErrWatched)
}

// isWatched reports whether a watcher has claimed the tmpfs whose root is open.
func isWatched(root int) (bool, error) {
	daemons, err := presence.Find()
	if err != nil {
		return false, err
	}
	var st unix.Statfs_t
	_ = unix.Fstatfs(root, &st) // cannot fail on an open tmpfs
	return daemons.Watch(mounts.FilesystemID(&st)), nil
}

// OpenDevice opens /dev/fuse.
func OpenDevice() (int, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENXIO):
		return -1, fmt.Errorf("open /dev/fuse: %w; load the module (modprobe fuse), or give the container the device", err)
	case err != nil:
		return -1, fmt.Errorf("open /dev/fuse: %w; run as root, or get read and write access to it", err)
	}
	return fd, nil
}

var mountAttrs = map[string]int{
	"ro": unix.MOUNT_ATTR_RDONLY, "noexec": unix.MOUNT_ATTR_NOEXEC, "nosymfollow": unix.MOUNT_ATTR_NOSYMFOLLOW,
	"noatime": unix.MOUNT_ATTR_NOATIME, "strictatime": unix.MOUNT_ATTR_STRICTATIME, "nodiratime": unix.MOUNT_ATTR_NODIRATIME,
}

// inheritFlags carries the restrictions of the covered mount over, unless the
// options say otherwise.
func inheritFlags(config mountopts.Config, place mounts.Place) mountopts.Config {
	covered := strings.Split(place.Mount.Options, ",")
	for _, words := range [][2]string{{"noexec", "exec"}, {"ro", "rw"}} {
		if place.Top && slices.Contains(covered, words[0]) && !slices.Contains(config.Flags, words[0]) && !slices.Contains(config.Flags, words[1]) {
			config.Flags = append(slices.Clone(config.Flags), words[0])
		}
	}
	return config
}

// NewFUSE returns a mount of the device's connection that is attached nowhere
// yet, so that nobody sees it before it serves.
func NewFUSE(dev int, flags, labels []string) (int, error) {
	fs, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, fmt.Errorf("make a FUSE filesystem: %w", err)
	}
	defer unix.Close(fs)
	for _, o := range [][2]string{
		{"source", "shmgc"}, {"subtype", "shmgc"}, {"fd", strconv.Itoa(dev)}, {"rootmode", "40000"},
		{"user_id", strconv.Itoa(os.Geteuid())}, {"group_id", strconv.Itoa(os.Getegid())},
		{"max_read", "131072"}, {"default_permissions"}, {"allow_other"},
	} {
		if o[1] == "" {
			err = unix.FsconfigSetFlag(fs, o[0])
		} else {
			err = unix.FsconfigSetString(fs, o[0], o[1])
		}
		if err != nil {
			return -1, fmt.Errorf("FUSE refuses %s: %w; is /dev/fuse the FUSE device (character 10:229)?", o[0], err)
		}
	}
	for _, label := range labels {
		name, value, _ := strings.Cut(label, "=")
		// Without SELinux a label means nothing, and mount(8) drops it too.
		if err := unix.FsconfigSetString(fs, name, value); err != nil && unix.Access("/sys/fs/selinux/enforce", unix.F_OK) == nil {
			return -1, fmt.Errorf("SELinux refuses %s: %w; name a context that the policy has", label, err)
		}
	}
	if err := unix.FsconfigCreate(fs); err != nil && len(labels) > 0 {
		return -1, fmt.Errorf("start the FUSE connection with %s: %w; name contexts that the policy has", strings.Join(labels, " and "), err)
	} else if err != nil {
		return -1, fmt.Errorf("start the FUSE connection: %w; is /dev/fuse the FUSE device (character 10:229)?", err)
	}
	attrs := unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	for _, word := range flags {
		attrs |= mountAttrs[word]
	}
	mount, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, attrs)
	if err != nil {
		return -1, fmt.Errorf("mount the FUSE filesystem: %w", err)
	}
	return mount, nil
}

// liftWritebackLimit lets the cached path keep as many dirty pages as any other
// filesystem. FUSE's default of 1% makes rewriting a large mapping many times
// slower. Only root can; the failure is left to show in speed alone.
func liftWritebackLimit(device uint64) {
	dir := fmt.Sprintf("/sys/class/bdi/%d:%d/", unix.Major(device), unix.Minor(device))
	_ = os.WriteFile(dir+"strict_limit", []byte("0"), 0)
	_ = os.WriteFile(dir+"max_ratio", []byte("100"), 0)
}
