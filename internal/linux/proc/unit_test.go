package proc

import "testing"

func TestUnit(t *testing.T) {
	const scope = "/system.slice/slurmstepd.scope"
	daemon := Cgroups{Unified: "/system.slice/shmgc.service", Freezer: "/docker/daemon"}
	for _, c := range []struct{ what, cgroups, want string }{
		{"a service", "0::/system.slice/redis.service", "/system.slice/redis.service"},
		{"a service on a hybrid node", "6:freezer:/\n0::/system.slice/redis.service", "/system.slice/redis.service"},
		{"a service without v2", "6:freezer:/\n1:name=systemd:/system.slice/redis.service", "name=systemd:/system.slice/redis.service"},
		{"a container that is only in v1", "6:freezer:/docker/a\n0::/system.slice/containerd.service", "freezer:/docker/a"},
		{"a container that is in both", "6:freezer:/docker/a\n0::/docker/a", "/docker/a"},
		{"a service in the daemon's container", "6:freezer:/docker/daemon\n0::/app.service", "/app.service"},
		{"a task", "0::" + scope + "/job_12/step_0/user/task_3", scope + "/job_12"},
		{"a task of a job with a unique id", "0::" + scope + "/sEKNKTV3WPV500/step_batch/user/task_0", scope + "/sEKNKTV3WPV500"},
		{"a step that is starting", "0::" + scope + "/system", scope + "/system"},
		{"a task in v1", "6:freezer:/slurm/uid_7/job_12/step_0\n0::/system.slice/slurmd.service", "freezer:/slurm/uid_7/job_12"},
		{"a task with only task/cgroup", "6:freezer:/\n4:memory:/slurm/uid_7/job_12/step_0/task_0\n0::/", "memory:/slurm/uid_7/job_12"},
		{"a name like a job's", "0::/ci/job_12/part", "/ci/job_12/part"},
		{"the root", "6:freezer:/\n0::/", RootUnit},
		{"no cgroups", "", ""},
	} {
		if got := parseCgroups(c.cgroups).unitBeside(daemon); got != c.want {
			t.Errorf("%s: got %q, want %q", c.what, got, c.want)
		}
	}
}
