"""Verdicts that are kept while a study grows equal those judged afresh."""

import copy

import cellmech as cm
from cellmech.claims.registry import judge_all
from cellmech.claims.rejudging import Judge
from findings.stored import DATA

GRANITE = DATA / "granite-3.1-1b-a400m-instruct"


def test_kept_verdicts_follow_every_change_to_what_they_read():
    run, judge = cm.load_run(GRANITE), Judge()
    whole = copy.deepcopy(run.manifest["analyses"])
    analyses = run.manifest["analyses"] = {}

    def judged():
        kept = judge.judge_all(run)
        assert [verdict.to_json() for verdict in kept] == [verdict.to_json() for verdict in judge_all(run)]
        return {verdict.claim.name: verdict for verdict in kept}

    judged()
    analyses.update({name: whole[name] for name in ("accuracy", "noise", "row-alignment-heads")})
    before = judged()
    # A claim about the stages asks for their sources only through `evidence.stages`.
    analyses.update({name: whole[name] for name in ("stages-column-swap", "column-mechanism")})
    after = judged()
    assert before["row-alignment-is-early"].status == "not run" != after["row-alignment-is-early"].status
    assert after["filler-is-harmless"] is before["filler-is-harmless"]

    ranking = run.results["row-alignment-heads"]
    run.results["row-alignment-heads"] = type(ranking)(ranking.kind, ranking.data.head(example=12), ranking.provenance)
    assert str(judged()["row-alignment-heads-exist"]) != str(after["row-alignment-heads-exist"])

    del run.results["noise"]
    analyses["noise"] |= {"status": "failed", "message": "out of memory"}
    assert judged()["filler-is-harmless"].broken
