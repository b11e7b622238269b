"""Methods that each have one fault which only a GPU would show."""

import torch

from cl_core.methods.contract import Method, Output


class CpuTensorInForward(Method):
    def forward(self, batch):
        return Output(self.backbone(batch.images) * torch.ones(self.backbone.width))


class GpuTensorForTheOtherWorkers(Method):
    def end_task(self, task, work):
        self.kept["mean"] = work.compute_once(lambda: self.heads.rows()[0].mean(0))


class Float64OnTheDevice(Method):
    def end_task(self, task, work):
        work.sum_over_task(lambda batch: {"sums": self(batch).features.double().sum(0)})


class ReadsTheLoss(Method):
    def loss(self, totals, count):
        self.last = totals["cross_entropy"].item()
        return super().loss(totals, count)


class StatisticsInTf32(Method):
    def end_task(self, task, work):
        layer = self.backbone.vit.blocks[0].mlp.fc1
        with layer.register_forward_pre_hook(lambda _, x: self.kept.update(products=(x[0].mT @ x[0]).sum(0).cpu())):
            work.sum_over_task(lambda batch: {"sums": self(batch).features.sum(0)})
