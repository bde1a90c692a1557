package diagnose

import "fmt"

var databaseUnlinked = Check{
	Name:    "database-unlinked",
	Subject: "`etcd/NAME/database`",
	When: "This node's member answers, and its data folder has no `member/snap/db`. It serves from a file that it has open, and that is gone when it stops. " +
		"See [the runbook](runbooks/member-will-not-start.md).",
	Lookalike: "A data folder that cannot be seen from here, as with --endpoints, is not judged.",
	run:       (*pass).checkDatabaseFile,
}

func (p *pass) checkDatabaseFile() []Finding {
	if p.Health == nil || p.Health.UnlinkedDatabase == "" {
		return nil
	}
	name := p.Health.Config.Local.Name
	then := "restore that snapshot into a new folder"
	if len(p.voters()) > 1 {
		then = "replace the member"
	}
	return []Finding{{
		Key:      memberKey(name) + "/database",
		Summary:  fmt.Sprintf("The database file of %s has been removed, and its data goes when it stops. Do not restart it: save a snapshot now, and then %s.", name, then),
		Evidence: []string{p.Health.UnlinkedDatabase + " does not exist", "the member still answers"},
		Fixes:    []Fix{harmlessFix(ViaEtcd, "save what it serves", "If etcd cannot send its file, the snapshot is made from its keys.", p.Tool+" snapshot save survivor.db")},
	}}
}
