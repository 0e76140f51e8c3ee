package ansible_test

import (
	"flag"
	"path"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

// subsets are what make test runs a second time. make test-matrix runs everything everywhere.
var subsets = map[string][]func(*testing.T){
	// Templates, errors and the private hooks all changed in ansible-core 2.19.
	"older-ansible": {
		TestTextIsNeverEvaluated, TestTextInKeys, TestTextCannotChooseTheInterpreterOrTheConnection,
		TestTextAndNumbersReachTheStatusUnchanged, TestTextOfSecretsIsMasked,
		TestTextNestedTooDeep, TestTextOfARefusalLeadsToItsPlace, TestTextOfTheObjectHasItsTypesAndIsNotShared,
		TestTextInGoTypesIsDataAndTheObjectIsLeftAlone,

		TestFailureMessages, TestFailureHasItsCauseWhereverItIs, TestFailureAtTheEndOfALongTemplate,
		TestFailureKeepsItsFramingWhateverTheSecretsAre, TestFailureToImportNamesThePackageAndTheInterpreter,
		TestFailureAfterAPythonUpgradeCannotHappen, TestFailureOfShortNamesAndMetaIsMended,
		TestFailureOfAnAPICallQuotesTheServer, TestFailureOfAnExceptionThatQuotesATraceback,
		TestFailureForEachWrongArgumentOfTheResult,

		TestVerdicts, TestVerdictOfRequeueAfter, TestVerdictsAfterEachWayToRecover, TestVerdictAndResultThatARoleGives,
		TestAFailureLosesNoHandler, TestAnUndeclaredKeyHasItsRankWhereverAVariableIsRead,
		TestWhatCutsAPlayShort,

		TestAPreviewRunsWhatReachesOnlyThisCluster, TestAPreviewLeavesAloneWhatItCannotMakeHarmless,
		TestAPreviewGoesOnPastWhatNeedsARealWrite,

		TestShortcutsChangeNoResult, TestCompiledTemplatesFollowTheProjectsPlugins, TestCheckAcceptsWhateverRuns,
		TestCheckBlamesAnUnknownModuleAndNotItsArguments,
	},
	"process-engine": {
		TestTextIsNeverEvaluated, TestCancellingEndsTheWholeTreeAndNamesTheTask, TestEventsArriveWhileThePlayRuns,
		TestAnUndeclaredKeyHasItsRankWhereverAVariableIsRead,
		TestAPreviewGoesOnPastWhatNeedsARealWrite,
	},
}

// offerSubsets adds a flag for each, which runs only its tests. It is for TestMain.
func offerSubsets() {
	for name, tests := range subsets {
		flag.BoolFunc(name, "run only that subset of the tests", func(string) error {
			var names []string
			for _, test := range tests {
				names = append(names, path.Ext(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name())[1:])
			}
			return flag.Set("test.run", "^("+strings.Join(names, "|")+")$")
		})
	}
}
