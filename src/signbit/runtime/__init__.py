from signbit.graph import inputs, reference


class CpuExecutor:
    def __init__(self, graph, threads):
        self.graph = graph

    def __call__(self, x):
        graph = self.graph
        return reference.run(graph, inputs.converted(inputs.as_batch(x, graph.input), graph.input))

    def update(self, graph):
        self.graph = graph

    def kernels(self):
        return {node.name: "reference" for node in self.graph.nodes}
