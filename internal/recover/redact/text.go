package redact

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// rule gives what is kept of a text, or of a map's entry. key is nil for a text.
type rule func(f *filter, key, text []byte) (newKey, newText []byte, ok bool)

var rules = map[string]rule{
	"label": keepLabel, "annotation": keepAnnotation, "ownedFields": keepOwnedFields,
	"word": keepWord, "message": keepPhrases, "argument": keepArgument, "setting": keepSetting,
	"certificates": keepCertificates, "address": hideAddress, "present": keepPresence,
}

var placeholder = []byte("redacted")

// keepWord keeps a reason, which is one word in CamelCase.
func keepWord(_ *filter, _, text []byte) (_, _ []byte, ok bool) {
	isOther := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }
	if len(text) > 64 || bytes.ContainsFunc(text, isOther) {
		return nil, placeholder, true
	}
	return nil, text, true
}

// keepPresence leaves a map that is not empty as one that is not empty.
func keepPresence(*filter, []byte, []byte) (_, _ []byte, ok bool) {
	return placeholder, placeholder, true
}

// hideAddress replaces a URL, which may have a token anywhere in it.
func hideAddress(*filter, []byte, []byte) (_, _ []byte, ok bool) {
	return nil, []byte("https://redacted.invalid"), true
}

// keepCertificates drops whatever else has been pasted into a caBundle, such as the private key.
func keepCertificates(_ *filter, _, bundle []byte) (_, kept []byte, ok bool) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			kept = append(kept, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	if len(kept) == 0 && len(bundle) > 0 {
		kept = placeholder
	}
	return nil, kept, true
}

var (
	allocatorFlag = regexp.MustCompile(`^(--allocate-node-cidrs(=(true|false))?|--cluster-cidr|--cidr-allocator-type|(--cidr-allocator-type=)?(RangeAllocator|CloudAllocator))$`)
	kubeadmLine   = regexp.MustCompile(`(?m)^kubernetesVersion: *"?(v?[0-9]+\.[0-9]+(\.[0-9]+)?)`)
)

// keepArgument keeps only how kube-controller-manager gives nodes their ranges.
func keepArgument(f *filter, _, text []byte) (_, _ []byte, ok bool) {
	if f.ref.Namespace != metav1.NamespaceSystem || !strings.HasPrefix(f.ref.Name, string(cluster.ControllerManager)) {
		return nil, nil, false
	}
	ranges := strings.Split(strings.TrimPrefix(string(text), "--cluster-cidr="), ",")
	isOther := func(cidr string) bool {
		_, err := netip.ParsePrefix(strings.TrimSpace(cidr))
		return err != nil
	}
	return nil, text, allocatorFlag.Match(text) || !slices.ContainsFunc(ranges, isOther)
}

// keepSetting keeps only the version of Kubernetes that kubeadm installed.
func keepSetting(f *filter, key, text []byte) (_, _ []byte, ok bool) {
	if f.ref != cluster.KubeadmConfig || string(key) != "ClusterConfiguration" {
		return nil, nil, false
	}
	line := kubeadmLine.FindSubmatch(text)
	if line == nil {
		return nil, nil, false
	}
	return key, slices.Concat([]byte("kubernetesVersion: "), line[1], []byte("\n")), true
}

// phrases are what Kubernetes' own components say, as far as diagnosis goes by it or quotes it. NAME is an object's or a type's.
var phrases = regexp.MustCompile(strings.ReplaceAll(strings.Join([]string{
	// The purge of a namespace or a CRD.
	`Some resources are remaining: NAME has \d+ resource instances(, NAME has \d+ resource instances)*`,
	`Some content in the namespace has finalizers remaining: NAME in \d+ resource instances(, NAME in \d+ resource instances)*`,
	`Discovery failed for some groups, \d+ failing: unable to retrieve the complete list of server APIs`,
	`(NAME: )?(stale GroupVersion discovery: NAME|the server is currently unable to handle the request)`,
	`Failed to delete all resource types, \d+ remaining`,
	`unexpected items still remain in namespace: NAME for gvr: NAME, Resource=NAME`,
	`Internal error occurred|storage is \(re\)initializing|failed to list NAME, Kind=NAME`,
	`Post "https://[a-z0-9-]+\.[a-z0-9-]+\.svc:\d+/\?timeout=\d+s"`,
	`(etcdserver: )?request is too large|message larger than max`,
	`conversion webhook for NAME, Kind=NAME failed`,
	`no kind "NAME" is registered for version "NAME"`,
	// Admission and aggregation.
	`admission webhook "NAME"( denied the request)?|(failed calling )?webhook "NAME"`,
	`(ValidatingAdmissionP|MutatingAdmissionP|p|P)olicy 'NAME'( with binding 'NAME')?( denied( request)?)?`,
	`service/NAME in "NAME" is not present|service "NAME" not found|no endpoints available for service "NAME"`,
	`(endpoints|endpointslices) for service/NAME in "NAME" have no addresses|cannot find (endpoints|endpointslices) for service/NAME in "NAME"`,
	`failing or missing response|connection refused|context deadline exceeded|x509: certificate (signed by unknown authority|has expired)`,
	// Nodes and volumes.
	`container runtime is down|PLEG is not healthy|Kubelet stopped posting node status`,
	`Multi-Attach error for volume "NAME"|[Uu]n[Mm]ount(Volume\.TearDown failed for volume "NAME")?|(target is|device is|device or resource) busy`,
	`Volume is already exclusively attached to one node and can't be attached to another`,
	`(Liveness|Readiness|Startup) probe failed|PreStopHook failed`,
}, "|"), "NAME", `[\w./-]+`))

// keepPhrases cuts a message down to the known phrases in it. Anyone's text can be in the rest, such as a probe's output or a webhook's answer.
func keepPhrases(f *filter, _, message []byte) (_, kept []byte, ok bool) {
	const cacheSize, cachedLength = 10_000, 1 << 10
	if len(message) == 0 || !f.hasMessages {
		return nil, nil, len(message) == 0
	}
	kept, known := f.messages[string(message)]
	if !known {
		kept = knownPhrases(message)
	}
	// A node repeats its messages with each heartbeat.
	if !known && len(f.messages) < cacheSize && len(message) < cachedLength {
		f.messages[string(message)] = kept
	}
	return nil, kept, true
}

// needsMessages is false of the objects that are many, and whose messages diagnosis never reads.
func needsMessages(ref registry.Ref, value registry.Value) bool {
	if ref.Resource == registry.Events {
		event, _ := value.Event()
		return event.Warning
	}
	return ref.Resource != registry.Pods && ref.Resource.Group() != "apps"
}

func knownPhrases(message []byte) (kept []byte) {
	const gap = "[redacted]"
	end := 0
	for _, match := range phrases.FindAllIndex(message, -1) {
		if between := message[end:match[0]]; len(bytes.Trim(between, " ,.:;[]")) == 0 {
			kept = append(kept, between...)
		} else if end == 0 {
			kept = append(kept, gap+" "...)
		} else {
			kept = append(kept, " "+gap+" "...)
		}
		kept = append(kept, message[match[0]:match[1]]...)
		end = match[1]
	}
	switch rest := message[end:]; {
	case end == 0:
		return []byte(gap)
	case len(bytes.Trim(rest, " ,.:;[]")) == 0:
		return append(kept, rest...)
	}
	return append(kept, " "+gap...)
}
