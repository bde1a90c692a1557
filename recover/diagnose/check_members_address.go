package diagnose

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

var peerURLStale = Check{
	Name:    "peer-url-stale",
	Subject: "`etcd/NAME/peer-url`",
	When: "The member list has a peer URL for this node's member that takes no connection, and the node's settings give another. " +
		"If the settings are not known, a member that answers while nothing listens at its peer URL is a note. See [the runbook](runbooks/address-changed.md).",
	Lookalike: "Two names for one port. A peer port that a firewall hides.",
	run:       (*pass).checkPeerURLs,
}

func peerURLKey(m etcdstore.Member) string { return memberKey(m.Name) + "/peer-url" }

func (p *pass) hasStalePeerURL(m etcdstore.Member) bool {
	return p.Health.HasMoved(m) && len(m.Peers) > 0 && m.Peers[0].State != "" && !m.Listens()
}

func (p *pass) checkPeerURLs() (findings []Finding) {
	for _, m := range p.members() {
		f := Finding{Key: peerURLKey(m), Evidence: describePeers(m)}
		listed := strings.Join(m.PeerURLs(), ",")
		switch {
		case p.hasStalePeerURL(m):
			expected := strings.Join(p.Health.Config.Local.PeerURLs, ",")
			f.Summary = fmt.Sprintf("The member list has %s at %s, and this node's settings have it at %s, as after a change of address. Its peers cannot call it.", m.Name, listed, expected)
			f.Evidence = append(f.Evidence, "this node's settings give "+expected)
			if p.Health.Silence != nil || p.Status.NoQuorum {
				f.Summary += " The list cannot be changed without a quorum. Giving the node its old address back loses nothing."
				f.Fixes = []Fix{harmlessFix(ViaNode, "list this node's addresses", "Shows whether the old one is there.", "ip address show")}
				break
			}
			f.Fixes = []Fix{remedy(ViaEtcd, "give "+m.Name+" its new peer URL", "It changes no key. The member's peer certificate must be valid for the new address.",
				p.etcdctl("member", "update", fmt.Sprintf("%x", m.ID), "--peer-urls="+expected))}
		case m.State == etcdstore.MemberReachable && len(m.Peers) > 0 && m.Peers[0].State == etcdstore.PortClosed && !m.Listens():
			f.Severity = Note
			f.Summary = fmt.Sprintf("The member answers, but from here nothing listens at its peer URL, %s. If its address has changed, the member list still has the old one.", listed)
			f.Fixes = []Fix{harmlessFix(ViaNode, "compare it with the node's settings", "Run it on the machine of "+m.Name+", without --endpoints.", "etcdrescue status")}
		default:
			continue
		}
		findings = append(findings, f)
	}
	return findings
}

func describePeers(m etcdstore.Member) (lines []string) {
	for _, peer := range m.Peers {
		if peer.State != "" {
			lines = append(lines, "the peer port of "+m.Name+": "+peer.Describe())
		}
	}
	return lines
}

// etcdctl is a command that reaches etcd as this run did. It sets variables, as etcdctl refuses a flag whose variable is also set.
func (p *pass) etcdctl(words ...string) string {
	config, command := p.Health.Config, ""
	for _, setting := range [][2]string{
		{"ENDPOINTS", strings.Join(config.Endpoints, ",")}, {"CACERT", config.CACert}, {"CERT", config.Cert}, {"KEY", config.Key}, {"USER", config.User},
	} {
		if setting[1] != "" {
			command += "ETCDCTL_" + setting[0] + "=" + shell.Quote(setting[1]) + " "
		}
	}
	return command + "etcdctl " + shell.Join(words...)
}
