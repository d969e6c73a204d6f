"""A pass of suite-0.2.yaml. An edit here reads as a cause of change, and so fails the tests."""


def refuses_relu(graph_module):
    for node in graph_module.graph.nodes:
        if "relu" in str(node.target):
            raise NotImplementedError("no ReLU here")
