package command

import (
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/manual"
)

var symptoms = []cmdline.Symptom{
	{
		Name: "stuck", Seen: "something stays Terminating, a volume will not move, or lists fail",
		Commands: []string{"etcdrescue scan", "etcdrescue help stuck"},
		Topics:   []string{"stuck-namespace", "stuck-pod", "lost-node", "unreadable-value"},
	},
	{
		Name: "deleted", Seen: "something is gone; be quick, as its traces expire",
		Commands: []string{"etcdrescue timeline --deleted", "etcdrescue undelete TARGET --dry-run", "etcdrescue help deleted"},
		Topics:   []string{"deleted-by-mistake", "restore-namespace", "deleted-volume", "uninstalled-release", "before-you-need-it"},
	},
	{
		Name: "changed", Seen: "a bad apply, sync or upgrade",
		Commands: []string{"etcdrescue timeline --since 1h", "etcdrescue revert --since TIME --dry-run", "etcdrescue help changed"},
		Topics:   []string{"bad-change"},
	},
	{
		Name: "etcd down", Seen: "etcd or the API server does not answer, or etcd is full",
		Commands: []string{"etcdrescue status", "etcdrescue help etcd down"},
		Topics:   []string{"lost-quorum", "member-will-not-start", "all-nodes-lost", "expired-certificate", "address-changed", "members-disagree", "nospace", "dead-api-server"},
	},
}

// advice is for the commands that etcdctl, kubectl, Helm and Velero have taught people.
var advice = []struct {
	words []string
	text  string
}{
	{
		[]string{"rollback", "rollout"},
		"`etcdrescue revert --since TIME` takes back someone's change, and `etcdrescue help bad-change` shows how; `etcdrescue undo last` takes back this tool's own",
	},
	{
		[]string{"recover", "rescue"},
		"`etcdrescue undelete TARGET` brings back what was deleted, and `etcdrescue snapshot salvage` the data of an etcd that will not start; " +
			"`etcdrescue` alone starts from the symptom",
	},
	{[]string{"backup", "save", "dump"}, "`etcdrescue snapshot save FILE` makes a backup, and `etcdrescue snapshot verify FILE` checks one"},
	{
		[]string{"defrag", "defragment", "compact", "compaction"},
		"`etcdrescue free-space --dry-run` plans to compact, defragment each member in turn and disarm NOSPACE; that drops the history that undelete reads",
	},
	{[]string{"health", "endpoint", "member", "alarm"}, "`etcdrescue status` shows the members, their health and their alarms"},
	{[]string{"del", "rm"}, "`etcdrescue delete TARGET --dry-run` shows what removing an object from etcd would do"},
	{[]string{"check", "diagnose", "doctor"}, "`etcdrescue scan` lists all that is stuck, orphaned or unreadable"},
}

func guide() cmdline.Guide {
	g := cmdline.Guide{Symptoms: symptoms, TopicCommand: topicCommandName, Advice: map[string]string{}}
	for _, page := range manual.Runbooks() {
		g.Topics = append(g.Topics, cmdline.Topic{Name: page.Name, Title: page.Title()})
	}
	for _, a := range advice {
		for _, word := range a.words {
			g.Advice[word] = a.text
		}
	}
	return g
}
