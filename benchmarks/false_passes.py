"""Plants one wrong result in each of a hunt's models, and lists the cases that pass all the same."""

import argparse
import tempfile
from pathlib import Path

import torch
import yaml
from executorch.exir.dialects._ops import ops
from torch.fx import GraphModule, Node
from torch.fx.passes.infra.pass_base import PassResult

import etdrift
from etdrift.hunts.coverage import Coverage
from etdrift.hunts.worker.generator import Generator
from etdrift.worker.graphs import tensor_of


def _middle(nodes: list[Node]) -> list[Node]:
    """Taps add outputs and no operators, so a tapped build gets the same one."""
    return nodes[len(nodes) // 2 :][:1]


def one_result_too_large(graph_module: GraphModule) -> PassResult:
    """By a thousandth."""
    graph = graph_module.graph
    calls = [node for node in graph.nodes if node.op == "call_function" and node.users]
    for node in _middle([each for each in calls if getattr(tensor_of(each), "dtype", None) == torch.float32]):
        with graph.inserting_after(node):
            product = graph.call_function(ops.edge.aten.mul.Scalar, (node, 1.001))
        product.meta = dict(node.meta)
        node.replace_all_uses_with(product, lambda user: user is not product)  # noqa: B023
    graph_module.recompile()
    return PassResult(graph_module, True)


PLANTED = {"xnnpack-fp32": one_result_too_large, "portable": one_result_too_large}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=30, help="on each target")
    parser.add_argument("--seed", type=int, default=0)
    arguments, folder = parser.parse_args(), Path(tempfile.mkdtemp())
    models = []
    for target in PLANTED:
        for number in range(arguments.models):
            specimen = Generator(f"{arguments.seed} {target} {number}", Coverage(), [], halves=False).draw()
            assert specimen
            (path := folder / f"{target.replace('-', '_')}_{number}.py").write_text(specimen.code)
            models.append({"name": path.stem, "source": f"{path}:model", "targets": [f"planted-{target}"]})
    targets = [
        {"name": f"planted-{name}", "extends": name, "passes": [f"{__file__}:{each.__name__}"]}
        for name, each in PLANTED.items()
    ]
    expected = [{"kind": ["mismatch", "error"], "reason": "planted"}]  # which spares them a second try
    suite = {
        "models": models,
        "targets": targets,
        "checks": ["layers"],
        "expected": expected,
        "allow_idle_target": True,
    }
    (folder / "suite.yaml").write_text(yaml.safe_dump(suite))
    etdrift.run(folder / "suite.yaml", store=folder / "store")
    history = etdrift.connect(folder / "store")
    planted = "FROM cases JOIN passes USING (model, target) WHERE changed"
    history.sql(f"SELECT target, status, count(*) AS cases {planted} GROUP BY ALL ORDER BY ALL").show()
    history.sql(f"SELECT model, sqnr_db {planted} AND status = 'pass' ORDER BY ALL").show()
    print(f"The models and the store are in {folder}")


if __name__ == "__main__":
    main()
