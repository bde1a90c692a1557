package registry

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// Definition is what a CRD says, apart from its schemas.
type Definition struct {
	Group, Plural, Singular, Kind string
	ShortNames, Categories        []string
	Namespaced                    bool
	// Versions are all that it lists, served or not.
	Versions       []string
	StorageVersion string
	// ConversionService is the Service of its conversion webhook, if it has one that is not a URL.
	ConversionService *Ref
	// ConversionCA is the caBundle of its conversion webhook.
	ConversionCA []byte
	// Served are the versions that the API offers, and Stored is status.storedVersions.
	Served, Stored []string
	// CleanupError is why the API server cannot delete its objects, if it is being deleted and says so.
	CleanupError string
}

// storedDefinition reads both v1beta1, which the API server stores, and v1.
type storedDefinition struct {
	Spec struct {
		Group string `json:"group"`
		Scope string `json:"scope"`
		Names struct {
			Plural     string   `json:"plural"`
			Singular   string   `json:"singular"`
			Kind       string   `json:"kind"`
			ShortNames []string `json:"shortNames"`
			Categories []string `json:"categories"`
		} `json:"names"`
		Version  string `json:"version"`
		Versions []struct {
			Name    string  `json:"name"`
			Served  bool    `json:"served"`
			Storage bool    `json:"storage"`
			Schema  skipped `json:"schema"`
		} `json:"versions"`
		Validation skipped `json:"validation"`
		Conversion struct {
			Strategy     string        `json:"strategy"`
			ClientConfig *clientConfig `json:"webhookClientConfig"`
			Webhook      struct {
				ClientConfig *clientConfig `json:"clientConfig"`
			} `json:"webhook"`
		} `json:"conversion"`
	} `json:"spec"`
	Status struct {
		StoredVersions []string `json:"storedVersions"`
		Conditions     []struct {
			Reason  string `json:"reason"`
			Message string `json:"message"`
		} `json:"conditions"`
	} `json:"status"`
}

type clientConfig struct {
	Service *struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	} `json:"service"`
	CABundle []byte `json:"caBundle"`
}

// Definition reads the value as a CRD.
func (v Value) Definition() (*Definition, error) {
	data, err := v.JSON()
	if err != nil {
		return nil, err
	}
	var stored storedDefinition
	if err := decodeJSON(data, &stored); err != nil {
		return nil, err
	}
	spec, names := stored.Spec, stored.Spec.Names
	if spec.Group == "" || names.Plural == "" {
		return nil, errors.New("the definition names no resource")
	}
	d := &Definition{
		Group: spec.Group, Plural: names.Plural, Kind: names.Kind, Singular: cmp.Or(names.Singular, strings.ToLower(names.Kind)),
		ShortNames: names.ShortNames, Categories: names.Categories, Namespaced: spec.Scope != "Cluster", StorageVersion: spec.Version,
		Stored: stored.Status.StoredVersions,
	}
	for _, version := range spec.Versions {
		d.Versions = append(d.Versions, version.Name)
		if version.Served {
			d.Served = append(d.Served, version.Name)
		}
		if version.Storage {
			d.StorageVersion = version.Name
		}
	}
	if spec.Version != "" && !slices.Contains(d.Versions, spec.Version) {
		d.Versions, d.Served = append(d.Versions, spec.Version), append(d.Served, spec.Version)
	}
	if client := cmp.Or(spec.Conversion.ClientConfig, spec.Conversion.Webhook.ClientConfig); client != nil && spec.Conversion.Strategy == "Webhook" {
		d.ConversionCA = client.CABundle
		if client.Service != nil {
			d.ConversionService = &Ref{Resource: Services, Namespace: client.Service.Namespace, Name: client.Service.Name}
		}
	}
	for _, condition := range stored.Status.Conditions {
		if condition.Reason == "InstanceDeletionFailed" {
			d.CleanupError = condition.Message
		}
	}
	return d, nil
}

// Type is the resource that the CRD defines.
func (d *Definition) Type() *Type {
	return &Type{
		Resource: Resource(d.Plural + "." + d.Group), Kind: d.Kind, Version: d.StorageVersion, Singular: d.Singular,
		ShortNames: d.ShortNames, Categories: d.Categories, Namespaced: d.Namespaced, Definition: d,
	}
}
