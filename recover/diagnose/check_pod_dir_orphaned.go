package diagnose

import (
	"fmt"
	"path"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var podDirOrphaned = Check{
	Name:    "pod-dir-orphaned",
	Subject: "the Pod that is gone, or the Node if the folder has no name left",
	When:    "A node report shows the folder of a pod that has stopped and has no record. It is a note unless a volume is still mounted in it.",
	Lookalike: "A static pod's folder, and one whose pod may be among those that cannot be read. " +
		"If a mount in the folder has a known holder, `mount-busy` reports it.",
	run: func(p *pass) []Finding { return p.eachStray(p.checkPodFolder) },
}

func (p *pass) checkPodFolder(m *cluster.Machine, pod *node.Pod) *Finding {
	if pod.Folder == "" || !pod.Idle() || len(node.BusyMounts(pod.Mounts)) > 0 {
		return nil
	}
	f := &Finding{
		Summary:  fmt.Sprintf("The pod with the UID %s has no record, but its folder is still on %s", pod.UID, m.Name),
		Evidence: reportEvidence(m, append([]string{"the folder is " + pod.Folder}, describeMounts(pod.Mounts)...)...),
		Fixes:    []Fix{p.kubeletLogFix(m.Name, string(pod.UID))},
	}
	// A report with gaps may have missed a container or a mount, so no change is offered on its word.
	certain := len(m.Gaps) == 0
	if len(pod.Mounts) == 0 {
		f.Severity, f.Summary = Note, f.Summary+". The kubelet removes such a folder within seconds, unless files are left where a volume was mounted."
		if aside := path.Join(pod.Folder, "../..", "orphaned-"+string(pod.UID)); certain {
			f.Fixes = append(f.Fixes, changeOnNode("move the folder aside", "Deletes nothing. Those files may be data that never reached the volume, so look at them before you remove "+aside+".",
				m.Name, "mv", pod.Folder, aside))
		}
		return f
	}
	f.Summary += ", with " + amount.Count(len(pod.Mounts), "volume") + " mounted in it. Removing the folder would erase their data."
	if unmount := []string{"umount"}; certain {
		for _, mount := range pod.Mounts {
			unmount = append(unmount, mount.Path)
		}
		f.Fixes = append(f.Fixes, changeOnNode("unmount its volumes", "Fails if one is in use, and may hang if its server is dead. What a volume in memory holds is lost.", m.Name, unmount...))
	}
	return f
}
