package survey

import (
	"os"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// podCgroup finds a pod's UID in the name of its control group. Under systemd the UID has underscores for its dashes.
var podCgroup = regexp.MustCompile(`(?m)kubepods[^\n]*[/-]pod([0-9a-f_-]+)(?:\.slice|[/:]|$)`)

// runtimesExplainProcesses checks the runtimes' word against the kernel's, which holds whichever runtime the kubelet uses and however
// that was named. A process of a pod in which they show nothing running is a gap.
func (s *survey) runtimesExplainProcesses() bool {
	unexplained := map[types.UID]bool{}
	for _, p := range s.processes {
		// This is read after the runtimes were asked, so a process that had merely ended by then gives nothing.
		groups, _ := os.ReadFile(s.procPath(p.PID, "cgroup"))
		match := podCgroup.FindSubmatch(groups)
		if match == nil {
			continue
		}
		uid := types.UID(strings.ReplaceAll(string(match[1]), "_", "-"))
		// A pod that this kubelet knows nothing of is a nested cluster's.
		if pod := s.pods[uid]; pod != nil && pod.Idle() && !unexplained[uid] {
			unexplained[uid] = true
			s.gap("the containers of the pod %s, which has %s though no runtime that was asked runs any of it", pod.Label(), p.Process)
		}
	}
	return len(unexplained) == 0
}
