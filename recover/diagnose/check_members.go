package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// DatastoreKey stands for etcd as a whole in a finding, and with "/NAME" added for one member. It cannot be mistaken for a Kubernetes key, which starts with a slash.
const DatastoreKey = "etcd"

var quorumLost = Check{
	Name:      "quorum-lost",
	Subject:   "`etcd`",
	When:      "No member that can be reached has a leader, so nothing can be written. See [the runbook](runbooks/lost-quorum.md).",
	Lookalike: "A minority of members is down, and the rest have a leader: see `member-down`.",
	run:       (*pass).checkQuorum,
}

var memberDown = Check{
	Name:    "member-down",
	Subject: "`etcd/NAME`",
	When: "A member does not answer, and the metrics of those that do show no connection to it. For a learner that is a note. " +
		"See [the runbook](runbooks/member-will-not-start.md).",
	Lookalike: "A member that merely cannot be reached from here is a caveat.",
	run:       (*pass).checkMembersUp,
}

var membersDisagree = Check{
	Name:    "members-disagree",
	Subject: "`etcd/NAME` of the member that differs, or `etcd` if there is no majority to tell which one does",
	When: "Members hold different keys at one revision, or number their writes differently, or etcd has a CORRUPT alarm. " +
		"See [the runbook](runbooks/members-disagree.md).",
	Lookalike: "A member that lags is compared at a revision that it has reached. Hashes that differ while every key is alike are a note.",
	run:       (*pass).checkAgreement,
}

// shownKeys bounds the differing keys that one finding names.
const shownKeys = 20

func memberKey(name string) string { return DatastoreKey + "/" + name }

func (p *pass) members() []etcdstore.Member {
	if p.Health == nil {
		return nil
	}
	return p.Health.Members
}

func (p *pass) checkQuorum() []Finding {
	if !p.Status.NoQuorum {
		return nil
	}
	f := Finding{
		Key: DatastoreKey, Summary: "etcd has no leader, so nothing can be written, and the API server cannot work. Bring back a majority of its members.",
		Evidence: []string{"no member that was reached has a leader"},
		Fixes: []Fix{
			p.serviceLog("etcd", "each member that is down"),
			harmlessFix(ViaEtcd, "save what this member has", "If the others are lost for good, a new cluster is restored from this, or from a survivor that is further ahead.",
				p.Tool+" snapshot save survivor.db"),
		},
	}
	for _, m := range p.members() {
		if m.State == etcdstore.MemberReachable {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s answers, at revision %d", m.Name, m.Revision))
		} else {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s does not answer: %s", m.Name, m.Failure))
		}
	}
	return []Finding{f}
}

func (p *pass) checkMembersUp() (findings []Finding) {
	voters, down := 0, 0
	for _, m := range p.members() {
		if !m.Learner {
			voters++
			if m.State == etcdstore.MemberDown {
				down++
			}
		}
	}
	for _, m := range p.members() {
		if m.State != etcdstore.MemberDown {
			continue
		}
		f := Finding{
			Key: memberKey(m.Name), Summary: "The member is down, or cut off from the others.",
			Evidence: []string{m.Failure, "a member that answers is not connected to it"},
			Fixes:    []Fix{p.serviceLog("etcd", "the machine of "+m.Name)},
		}
		switch spare := voters - down - (voters/2 + 1); {
		case m.Learner:
			f.Severity, f.Summary = Note, "The learner is down, or cut off from the others. It has no vote."
		case spare == 0 && !p.Status.NoQuorum:
			f.Summary += " One more failure would cost the quorum."
		}
		findings = append(findings, f)
	}
	return findings
}

func (p *pass) checkAgreement() (findings []Finding) {
	var c etcdstore.Comparison
	if p.Health != nil {
		c = p.Health.Comparison
	}
	odd := c.Odd()
	switch {
	case len(odd) == 0 && slices.Contains(p.Status.Alarms, etcdstore.AlarmCorrupt):
		return []Finding{{
			Key: DatastoreKey, Summary: "etcd has a CORRUPT alarm, and refuses every write.", Evidence: []string{"etcd found that its members' hashes differ"},
			Fixes: []Fix{harmlessFix(ViaEtcd, "list the alarms", "Names the member that etcd blames.", "etcdctl alarm list")},
		}}
	case len(odd) > 0 && len(odd) == len(c.Compared):
		return []Finding{p.reportDisagreement(c, DatastoreKey, odd, "The members "+strings.Join(odd, ", ")+" hold different data, and no majority tells which is right.")}
	}
	for _, m := range p.members() {
		if !slices.Contains(odd, m.Name) {
			continue
		}
		f := p.reportDisagreement(c, memberKey(m.Name), []string{m.Name}, "The member holds other data than the rest, so an answer depends on which member gives it.")
		if f.Severity != Note {
			f.Fixes = append(f.Fixes, remedy(ViaEtcd, "remove the member "+m.Name, "Save its snapshot first: what only it holds is lost. It must then join again with an empty data folder, "+
				"and until it has, the cluster can lose fewer members.", fmt.Sprintf("etcdctl member remove %x", m.ID)))
		}
		findings = append(findings, f)
	}
	return findings
}

func (p *pass) reportDisagreement(c etcdstore.Comparison, key string, odd []string, summary string) Finding {
	f := Finding{Key: key, Summary: summary}
	for i, name := range c.Compared {
		line := fmt.Sprintf("%s was read at revision %d", name, c.Revisions[i])
		if len(c.Hashes) > 0 {
			line += fmt.Sprintf(", and has the hash %d", c.Hashes[i])
		}
		f.Evidence = append(f.Evidence, line)
	}
	keys := slices.DeleteFunc(slices.Clone(c.Keys), func(d etcdstore.Disagreement) bool { return !slices.Contains(d.Odd, odd[0]) })
	for _, d := range keys[:min(len(keys), shownKeys)] {
		f.Evidence = append(f.Evidence, "differs: "+d.Key)
	}
	switch sameRevision := slices.Min(c.Revisions) == slices.Max(c.Revisions); {
	case len(keys) > 0:
		f.Summary += fmt.Sprintf(" It concerns %s, such as %s.", amount.Count(len(keys), "key"), keys[0].Key)
	case sameRevision:
		f.Severity, f.Summary = Note, "The members' hashes differ, but every key is alike: only their history differs, until it is compacted."
	default:
		f.Summary = "The members give the same write different revisions, so a guarded write may succeed on only some of them."
	}
	for _, m := range p.members() {
		if slices.Contains(odd, m.Name) {
			f.Fixes = append(f.Fixes, harmlessFix(ViaEtcd, "save what "+m.Name+" holds", "`diff` compares it with another member's snapshot, and `restore --from` takes objects out of it.",
				fmt.Sprintf("ETCDCTL_ENDPOINTS=%s etcdctl snapshot save member-%x.db", shell.Quote(m.Endpoint), m.ID)))
		}
	}
	return f
}

// memberCaveats say which members were not seen or not compared.
func (p *pass) memberCaveats() (caveats []string) {
	for _, m := range p.members() {
		switch m.State {
		case etcdstore.MemberUnreachable:
			caveats = append(caveats, fmt.Sprintf("The member %s runs, but cannot be reached from here, so its data was not compared (%s).", m.Name, m.Failure))
		case etcdstore.MemberUnknown:
			caveats = append(caveats, fmt.Sprintf("The member %s cannot be reached from here, and the others do not tell whether it runs (%s).", m.Name, m.Failure))
		case etcdstore.MemberReachable:
			if slices.Contains(p.Health.Missed, m.Name) {
				caveats = append(caveats, fmt.Sprintf("The member %s answers, but could not serve a current read, so its data was not compared.", m.Name))
			}
		}
	}
	switch {
	case p.Health == nil:
	case p.Health.TooLarge:
		caveats = append(caveats, "The members' revisions agree. Hashing a database of this size is left to `etcdrescue status`.")
	case p.Health.NotCompared != "":
		caveats = append(caveats, "The members' data was not compared: "+p.Health.NotCompared+".")
	}
	return caveats
}
