package dryrun

import (
	"bytes"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// judge returns what the server would make of want, where the run now sees the object now, which may be nil.
func (x exchange) judge(entry *staged, now, want *object) (*object, error) {
	if why := x.blindness(); why != "" {
		return x.unjudged(now, want, why), nil
	}
	var judged *object
	var err error
	if entry.stored != nil && !entry.replaced {
		judged, err = x.judgeUpdate(entry.stored, want)
	} else {
		judged, err = x.judgeCreate(want, now)
	}
	if err != nil {
		if why := x.excuse(err, want); why != "" {
			return x.unjudged(now, want, why), nil
		}
	}
	return judged, err
}

// unjudged takes an object as the run has sent it, and notes that.
func (x exchange) unjudged(now, want *object, why string) *object {
	want.SetNamespace(x.Namespace)
	if now == nil {
		want.SetUID(uuid.NewUUID())
		want.SetCreationTimestamp(metav1.Now())
	}
	if want.GetName() == "" {
		want.SetName(want.GetGenerateName() + rand.String(5))
	}
	if !x.DryRun && (now == nil || !sameContent(now, want)) {
		x.Name = want.GetName()
		x.omit(x.subject() + " is shown as it was sent, with no defaults and no validation: " + why)
	}
	return want
}

// options returns those of the run's write that also apply to the one that stands for it.
func (x exchange) options() url.Values {
	own := x.req.URL.Query()
	return url.Values{"fieldManager": own["fieldManager"], "fieldValidation": own["fieldValidation"]}
}

func (x exchange) judgeUpdate(stored, want *object) (*object, error) {
	const mergePatch = string(types.MergePatchType)
	patch, err := difference(stored, want)
	if err != nil {
		return nil, err
	}
	judged, _, err := x.ask(http.MethodPatch, x.path(x.Namespace, x.Name), x.options(), mergePatch, patch)
	if err != nil {
		return nil, err
	}
	if status, has := want.Object["status"]; has { // the run may have written it
		judged.Object["status"] = status
	}
	return judged, nil
}

// judgeCreate has the server default and validate an object that it does not have. One that was staged before keeps its UID.
func (x exchange) judgeCreate(want, earlier *object) (*object, error) {
	if err := checkImmutable(x.Resource.String(), earlier, want); err != nil {
		return nil, err
	}
	judged, err := x.tryCreate(want)
	switch {
	case err == nil:
	case x.isInStagedNamespace() && apierrors.IsForbidden(err):
		judged = x.unjudged(earlier, want, "its namespace does not exist yet, and the server refused to try it in another")
	case earlier != nil && x.isRefusedAnyway(earlier, err):
		judged = want
	default:
		return nil, err
	}
	judged.SetNamespace(x.Namespace)
	if earlier != nil {
		judged.SetUID(earlier.GetUID())
		if status, has := want.Object["status"]; has {
			judged.Object["status"] = status
		}
	}
	return judged, nil
}

// tryCreate asks under another namespace where the object's is missing, and under another name where that is taken.
func (x exchange) tryCreate(want *object) (*object, error) {
	sent := want.DeepCopy()
	sent.SetResourceVersion("")
	sent.SetManagedFields(nil)
	sent.SetNamespace(x.Namespace)
	if x.isInStagedNamespace() {
		sent.SetNamespace(x.SpareNamespace)
	}
	create := func() (*object, error) {
		body, _ := json.Marshal(sent) // it came from JSON
		judged, _, err := x.ask(http.MethodPost, x.path(sent.GetNamespace(), ""), x.options(), "", body)
		return judged, err
	}
	judged, err := create()
	if !apierrors.IsAlreadyExists(err) {
		return judged, err
	}
	sent.SetName("p" + rand.String(20))
	judged, err = create()
	if err != nil {
		return nil, err
	}
	body, _ := json.Marshal(judged) // the server may have copied the name into labels
	return decode(bytes.ReplaceAll(body, []byte(sent.GetName()), []byte(want.GetName())))
}

// isRefusedAnyway reports a refusal that is not about the run's edit. What the server
// filled in when it took the object, such as a Job's selector, it may refuse from us.
func (x exchange) isRefusedAnyway(earlier *object, refusal error) bool {
	_, err := x.tryCreate(earlier)
	if !apierrors.IsInvalid(refusal) {
		return err != nil && err.Error() == refusal.Error()
	}
	known := faultsIn(err)
	isNew := func(fault string) bool { return !slices.Contains(known, fault) }
	return apierrors.IsInvalid(err) && !slices.ContainsFunc(faultsIn(refusal), isNew)
}

func faultsIn(err error) (faults []string) {
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && refusal.ErrStatus.Details != nil {
		for _, cause := range refusal.ErrStatus.Details.Causes {
			faults = append(faults, string(cause.Type)+" "+cause.Field)
		}
	}
	return faults
}

// immutable has the fields that no update may change. The server cannot be asked about an update of what it does not have.
var immutable = map[string]string{
	"secrets":                "type",
	"persistentvolumeclaims": "spec.accessModes spec.selector spec.volumeMode",
	"deployments.apps":       "spec.selector",
	"daemonsets.apps":        "spec.selector",
	"replicasets.apps":       "spec.selector",
	"statefulsets.apps":      "spec.selector spec.serviceName spec.podManagementPolicy",
	"jobs.batch":             "spec.selector spec.completionMode",

	"rolebindings.rbac.authorization.k8s.io":        "roleRef.kind roleRef.name",
	"clusterrolebindings.rbac.authorization.k8s.io": "roleRef.kind roleRef.name",
	"storageclasses.storage.k8s.io":                 "provisioner parameters reclaimPolicy volumeBindingMode",
}

func checkImmutable(resource string, earlier, want *object) error {
	if earlier == nil {
		return nil
	}
	paths := strings.Fields(immutable[resource])
	if earlier.Object["immutable"] == true && (resource == "secrets" || resource == "configmaps") {
		paths = append(paths, "immutable", "data", "binaryData")
	}
	for _, path := range paths {
		old, _, _ := unstructured.NestedFieldNoCopy(earlier.Object, strings.Split(path, ".")...)
		next, isSet, _ := unstructured.NestedFieldNoCopy(want.Object, strings.Split(path, ".")...)
		if isSet && !equality.Semantic.DeepEqual(old, next) { // what is not set may get the same default again
			fault := field.Forbidden(field.NewPath(path), "field is immutable")
			return apierrors.NewInvalid(want.GroupVersionKind().GroupKind(), want.GetName(), field.ErrorList{fault})
		}
	}
	return nil
}
