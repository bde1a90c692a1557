package columns

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storageutil "k8s.io/kubectl/pkg/util/storage"
)

func phaseOf[P ~string](meta metav1.ObjectMeta, phase P) string {
	if meta.DeletionTimestamp != nil {
		return "Terminating"
	}
	return string(phase)
}

func volumeRow(v *corev1.PersistentVolume, now clock) []string {
	claim := ""
	if ref := v.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	return []string{
		v.Name, v.Spec.Capacity.Storage().String(), storageutil.GetAccessModesAsString(v.Spec.AccessModes),
		string(v.Spec.PersistentVolumeReclaimPolicy), phaseOf(v.ObjectMeta, v.Status.Phase), claim, storageutil.GetPersistentVolumeClass(v),
		optional(v.Spec.VolumeAttributesClassName, unset), v.Status.Reason, now.age(v.ObjectMeta), optional(v.Spec.VolumeMode, unset),
	}
}

func claimRow(c *corev1.PersistentVolumeClaim, now clock) []string {
	var capacity, modes string
	if c.Spec.VolumeName != "" {
		capacity = c.Status.Capacity.Storage().String()
		modes = storageutil.GetAccessModesAsString(c.Status.AccessModes)
	}
	return []string{
		c.Name, phaseOf(c.ObjectMeta, c.Status.Phase), c.Spec.VolumeName, capacity, modes, storageutil.GetPersistentVolumeClaimClass(c),
		optional(c.Spec.VolumeAttributesClassName, unset), now.age(c.ObjectMeta), optional(c.Spec.VolumeMode, unset),
	}
}

func attachmentRow(a *storagev1.VolumeAttachment, now clock) []string {
	return []string{
		a.Name, a.Spec.Attacher, optional(a.Spec.Source.PersistentVolumeName, ""), a.Spec.NodeName,
		optional(&a.Status.Attached, ""), now.age(a.ObjectMeta),
	}
}

func storageClassRow(c *storagev1.StorageClass, now clock) []string {
	name := c.Name
	if storageutil.IsDefaultAnnotationText(c.ObjectMeta) == "Yes" {
		name += " (default)"
	}
	return []string{
		name, c.Provisioner, optional(c.ReclaimPolicy, "Delete"), optional(c.VolumeBindingMode, "Immediate"),
		optional(c.AllowVolumeExpansion, "false"), now.age(c.ObjectMeta),
	}
}

func csiNodeRow(n *storagev1.CSINode, now clock) []string {
	return []string{n.Name, number(len(n.Spec.Drivers)), now.age(n.ObjectMeta)}
}
