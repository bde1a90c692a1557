//go:build linux

package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	shapeNamespace  = "shape"
	shapeConfigMaps = "/registry/configmaps/" + shapeNamespace + "/"
	shapeDriver     = "disk.example"

	chainLength     = 10_000
	listRevisions   = 10
	podsPerLostNode = 40
	largeValues     = 300
	largeValueBytes = 1_400_000
)

// linkName names a chain's links from the top. Their keys sort the other way, so that key order is of no help.
func linkName(i int) string { return fmt.Sprintf("link-%05d", chainLength*9-i) }

// putChain has each link owned by the one before. In a cycle, the last owns the first.
func putChain(h *history, namespace string, length int, cycle bool, adjust func(*metav1.ObjectMeta)) {
	for i := range length {
		link := &corev1.ConfigMap{ObjectMeta: metadata("ConfigMap", namespace, linkName(i), 2)}
		if owner := linkName((i + length - 1) % length); i > 0 || cycle {
			link.OwnerReferences = []metav1.OwnerReference{{
				APIVersion: "v1", Kind: "ConfigMap", Name: owner, UID: uidOf("ConfigMap", namespace, owner), Controller: new(true), BlockOwnerDeletion: new(true),
			}}
		}
		adjust(&link.ObjectMeta)
		h.put("configmaps", "v1", "ConfigMap", link)
	}
}

func chainName(cycle bool) string {
	if cycle {
		return "cycle"
	}
	return "chain"
}

// chainShape has one chain to delete, and in its past another to restore.
func chainShape(cycle bool) shape {
	return shape{
		name: chainName(cycle), size: chainLength,
		populate: func(h *history, length int, _ time.Time) {
			h.putNamespace("gone")
			putChain(h, shapeNamespace, length, cycle, func(*metav1.ObjectMeta) {})
			putChain(h, "gone", length, cycle, func(*metav1.ObjectMeta) {})
			for i := range length {
				h.remove("/registry/configmaps/gone/" + linkName(i))
			}
		},
		trials: func(db database, length int) []trial {
			top, whole := "configmap/"+linkName(0), strconv.FormatInt(db.base+2+2*int64(length), 10)
			return []trial{
				{work: "delete", leaves: map[string]int{shapeConfigMaps: 0}, command: command{
					args: []string{"delete", top, "-n", shapeNamespace, "--accept", "not-stuck"}, check: checkOwnersFirst(length, cycle),
				}},
				{work: "restore", leaves: map[string]int{"/registry/configmaps/gone/": length}, command: command{
					args: []string{"restore", top, "-n", "gone", "--revision", whole}, check: checkChainReturns(length, cycle),
				}},
				undeleteChain(length, cycle),
				timelineOfChain(length),
			}
		},
	}
}

// undeleteChain plans the return of the chain that was deleted in the namespace gone.
func undeleteChain(length int, cycle bool) trial {
	return trial{work: "undelete --dry-run", command: command{
		args: []string{"undelete", "configmap/" + linkName(0), "-n", "gone", "--dry-run", "-o", "json"}, check: checkChainReturns(length, cycle),
	}}
}

func timelineOfChain(length int) trial {
	return trial{work: "timeline", command: command{args: []string{"timeline", "--deleted", "-n", "gone", "-o", "json"}, check: checkChainWent(length)}}
}

// foregroundShape has every link waiting for the next. The last of a chain waits for an operator.
// In its past is another chain, whose deletion finished from the bottom up.
func foregroundShape(cycle bool) shape {
	return shape{
		name: "fg-" + chainName(cycle), size: chainLength,
		populate: func(h *history, length int, heartbeat time.Time) {
			waiting := func(link *metav1.ObjectMeta) {
				link.DeletionTimestamp, link.Finalizers = new(metav1.NewTime(heartbeat.Add(-time.Hour))), []string{metav1.FinalizerDeleteDependents}
				if !cycle && link.Name == linkName(length-1) {
					link.Finalizers = []string{"example.com/hold"}
				}
			}
			putChain(h, shapeNamespace, length, cycle, waiting)
			h.putNamespace("gone")
			putChain(h, "gone", length, cycle, waiting)
			for i := length - 1; i >= 0; i-- {
				h.remove("/registry/configmaps/gone/" + linkName(i))
			}
		},
		trials: func(_ database, length int) []trial {
			check := checkStuckChain(length, cycle)
			return []trial{
				{work: "scan", command: command{args: []string{"scan", "-o", "json"}, exit: exitFound, check: check}},
				{work: "explain", command: command{args: []string{"explain", "configmap/" + linkName(0), "-n", shapeNamespace, "-o", "json"}, exit: exitFound, check: check}},
				// The Namespace is not being deleted, so the guard scans for a finding on it.
				{work: "delete", leaves: map[string]int{shapeConfigMaps: 0}, command: command{
					args: []string{"delete", "ns/" + shapeNamespace, "--accept", "not-stuck"}, check: checkChanges(length + 1),
				}},
				undeleteChain(length, cycle),
				timelineOfChain(length),
			}
		},
	}
}

// listShape is one object whose every revision drops the first item of a list, adds one at the end, and changes a tenth of them.
// Its managedFields are another manager's and do not move, so that each change is looked for in them.
var listShape = shape{
	name: "list", size: 20_000,
	populate: func(h *history, items int, _ time.Time) {
		for revision := range listRevisions {
			env, owned := make([]corev1.EnvVar, items), make([]string, items)
			for i := range env {
				if env[i] = (corev1.EnvVar{Name: fmt.Sprint("V", revision+i), Value: "0"}); (revision+i)%10 == 9 {
					env[i].Value = strconv.Itoa(revision)
				}
				owned[i] = fmt.Sprintf(`"k:{\"name\":\"W%d\"}":{}`, i)
			}
			list := &appsv1.Deployment{ObjectMeta: metadata("Deployment", shapeNamespace, "list", 0)}
			list.ManagedFields[0].FieldsV1 = metav1.NewFieldsV1(
				`{"f:spec":{"f:template":{"f:spec":{"f:containers":{"k:{\"name\":\"app\"}":{"f:env":{` + strings.Join(owned, ",") + `}}}}}}}`)
			list.Spec.Template.Spec.Containers = []corev1.Container{{Name: "app", Env: env}}
			h.put("deployments", "apps/v1", "Deployment", list)
		}
	},
	trials: func(_ database, items int) []trial {
		return []trial{{work: "history", command: command{args: []string{"history", "deployment/list", "-n", shapeNamespace, "-o", "json"}, check: checkListHistory(items)}}}
	},
}

func putBoundVolume(h *history, namespace, name string, mode corev1.PersistentVolumeAccessMode) (volumeKey, claimKey string) {
	modes := []corev1.PersistentVolumeAccessMode{mode}
	pv := &corev1.PersistentVolume{ObjectMeta: metadata("PersistentVolume", "", namespace+"-"+name, 5), Spec: corev1.PersistentVolumeSpec{
		AccessModes: modes, PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		ClaimRef:               &corev1.ObjectReference{Namespace: namespace, Name: name, UID: uidOf("PersistentVolumeClaim", namespace, name)},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: shapeDriver, VolumeHandle: namespace + "-" + name}},
	}}
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metadata("PersistentVolumeClaim", namespace, name, 5), Spec: corev1.PersistentVolumeClaimSpec{AccessModes: modes, VolumeName: pv.Name},
	}
	pv.Status.Phase, claim.Status.Phase = corev1.VolumeBound, corev1.ClaimBound
	h.put("persistentvolumes", "v1", "PersistentVolume", pv)
	h.put("persistentvolumeclaims", "v1", "PersistentVolumeClaim", claim)
	return keyOf("persistentvolumes", pv), keyOf("persistentvolumeclaims", claim)
}

// claimShape is pods that share one claim, on nodes that are all lost. Half of them have been evicted, so a delete must look for findings on the rest.
var claimShape = shape{
	name: "claim", size: 20_000,
	populate: func(h *history, pods int, heartbeat time.Time) {
		putBoundVolume(h, shapeNamespace, "shared", corev1.ReadWriteMany)
		lostAt := heartbeat.Add(-time.Hour)
		for i := range pods {
			name := nodeName(i / podsPerLostNode)
			if i%podsPerLostNode == 0 {
				lost := node(name, lostAt)
				lost.Status.Conditions[0].Status = corev1.ConditionUnknown
				h.put("minions", "v1", "Node", lost)
				h.put("volumeattachments", "storage.k8s.io/v1", "VolumeAttachment", &storagev1.VolumeAttachment{
					ObjectMeta: metadata("VolumeAttachment", "", name, 3), Status: storagev1.VolumeAttachmentStatus{Attached: true},
					Spec: storagev1.VolumeAttachmentSpec{
						Attacher: shapeDriver, NodeName: name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(shapeNamespace + "-shared")},
					},
				})
			}
			pod := &corev1.Pod{ObjectMeta: metadata("Pod", shapeNamespace, fmt.Sprintf("reader-%05d", i), 5), Spec: corev1.PodSpec{NodeName: name, Volumes: []corev1.Volume{{
				Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "shared"}},
			}}}}
			if pod.Status.Phase = corev1.PodRunning; i%2 == 0 {
				pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(lostAt)), new(int64(30))
			}
			h.put("pods", "v1", "Pod", pod)
		}
	},
	trials: func(_ database, pods int) []trial {
		nodes := make([]string, (pods+podsPerLostNode-1)/podsPerLostNode)
		for i := range nodes {
			nodes[i] = nodeName(i)
		}
		return []trial{{
			work:    "fenced delete",
			command: command{args: []string{"delete", "pods", "--all", "-n", shapeNamespace, "--accept", "not-stuck", "--fenced", strings.Join(nodes, ",")}, check: checkChanges(pods + len(nodes))},
			leaves:  map[string]int{"/registry/pods/shape/": 0, "/registry/volumeattachments/" + nodePrefix: 0, "/registry/persistentvolumeclaims/shape/": 1},
		}}
	},
}

// volumesShape has lost the claims of one namespace with their volumes, and still has as many in another.
var volumesShape = shape{
	name: "volumes", size: 10_000,
	populate: func(h *history, volumes int, _ time.Time) {
		h.putNamespace("other")
		var lost []string
		for i := range volumes {
			name := fmt.Sprintf("data-%05d", i)
			putBoundVolume(h, "other", name, corev1.ReadWriteOnce)
			pv, claim := putBoundVolume(h, shapeNamespace, name, corev1.ReadWriteOnce)
			lost = append(lost, claim, pv)
		}
		for _, key := range lost {
			h.remove(key)
		}
	},
	trials: func(db database, volumes int) []trial {
		whole := strconv.FormatInt(db.base+2+4*int64(volumes), 10)
		return []trial{{
			work:    "restore",
			command: command{args: []string{"restore", "pvc", "--all", "-n", shapeNamespace, "--from", db.path, "--revision", whole}, check: checkChanges(2 * volumes)},
			leaves: map[string]int{
				"/registry/persistentvolumes/shape-": volumes, "/registry/persistentvolumeclaims/shape/": volumes, "/registry/persistentvolumes/other-": volumes,
			},
		}}
	},
}

// missingShape has lost pods, and for each a class that only it names.
var missingShape = shape{
	name: "missing", size: 10_000,
	populate: func(h *history, pods int, _ time.Time) {
		var lost []string
		for i := range pods {
			name := fmt.Sprintf("item-%05d", i)
			class := &schedulingv1.PriorityClass{ObjectMeta: metadata("PriorityClass", "", name, 2)}
			pod := &corev1.Pod{ObjectMeta: metadata("Pod", shapeNamespace, name, 2), Spec: corev1.PodSpec{PriorityClassName: name}}
			h.put("priorityclasses", "scheduling.k8s.io/v1", "PriorityClass", class)
			h.put("pods", "v1", "Pod", pod)
			lost = append(lost, keyOf("pods", pod), keyOf("priorityclasses", class))
		}
		for _, key := range lost {
			h.remove(key)
		}
	},
	trials: func(db database, pods int) []trial {
		whole := strconv.FormatInt(db.base+1+2*int64(pods), 10)
		return []trial{{work: "restore --dry-run", command: command{
			args: []string{"restore", "pods", "--all", "-n", shapeNamespace, "--revision", whole, "--dry-run", "-o", "json"}, check: checkListed("missing", pods),
		}}}
	},
}

func largeValue(i int) *corev1.ConfigMap {
	name := fmt.Sprintf("large-%03d", i)
	return &corev1.ConfigMap{
		ObjectMeta: metadata("ConfigMap", shapeNamespace, name, 2), Data: map[string]string{"data": strings.Repeat(name+"\n", largeValueBytes/(len(name)+1))},
	}
}

func putLargeValues(h *history, values int, _ time.Time) {
	for i := range values {
		h.put("configmaps", "v1", "ConfigMap", largeValue(i))
		h.flush()
	}
}
