// Stations and vehicles in ns-3. Each station has a channel of its own, and a vehicle that is
// handed over gets a new radio on the next one. ns3_worker.py compiles this as it starts.

#include "ns3/core-module.h"
#include "ns3/mobility-module.h"
#include "ns3/network-module.h"
#include "ns3/propagation-module.h"
#include "ns3/wifi-module.h"

#include <deque>
#include <map>
#include <memory>

namespace sefl
{
using namespace ns3;

const uint16_t DATA = 0x88b5, BEACON = 0x88b6;

struct Settings
{
    std::string mode;
    bool rtsCts, hardRange;
    double range, exponent, fadingDb, lossAtRangeDb, sensitivityDbm, powerDbm, beaconHz;
    int payloadBytes, beaconBytes, tries, run;
};

struct Radio;

struct Flow
{
    Radio *vehicle = nullptr, *sender = nullptr;
    int station = -1;
    bool up = false, broadcast = false, active = false;
    double left = 0, heard = 0, airtime = 0, ended = -1;
};

struct Cell
{
    Ptr<YansWifiChannel> channel;
    Radio* station;
    int active = 0;
};

struct Radio
{
    Ptr<WifiNetDevice> device;
    Ptr<ConstantVelocityMobilityModel> motion;
    Cell* cell;
    std::deque<Flow*> turns;
    Flow *sending = nullptr, *listening = nullptr;
    uint64_t frame = 0;
    int frameBytes = 0;
    bool gone = false;
};

class World
{
  public:
    World(const Settings& settings) : s(settings)
    {
        RngSeedManager::SetRun(s.run);
        RngSeedManager::ResetNextStreamIndex();
        Config::SetDefault("ns3::WifiMacQueue::MaxDelay", TimeValue(Seconds(1e6)));
        Config::SetDefault("ns3::WifiMac::FrameRetryLimit", UintegerValue(s.tries));
        phase = CreateObject<UniformRandomVariable>();
    }

    void Close() { Simulator::Destroy(); }

    void AddStation(int station, double x, double y)
    {
        Cell& cell = cells[station];
        cell.channel = CreateObject<YansWifiChannel>();
        cell.channel->SetPropagationDelayModel(CreateObject<ConstantSpeedPropagationDelayModel>());
        cell.channel->SetPropagationLossModel(Loss());
        cell.station = AddRadio(cell, x, y, s.powerDbm);
    }

    void AddBystander(int station, double x, double y)
    {
        AddRadio(cells[station], x, y, s.powerDbm);
    }

    // The vehicle is at (x, y) at the time `from`, and its transfer runs from then until `stop`.
    void Place(int number, int station, double x, double y, double vx, double vy, double from,
               double stop, double bytes, double powerDbm, bool up, bool broadcast)
    {
        Flow* flow = &flows[number];
        double wait = std::max(from - Simulator::Now().GetSeconds(), 0.0);
        if (flow->station != station)
        {
            Cancel(number);
            Cell& cell = cells[station];
            flow->vehicle = AddRadio(cell, x, y, powerDbm);
            flow->sender = up ? flow->vehicle : cell.station;
            flow->station = station, flow->up = up, flow->broadcast = broadcast;
            flow->left = bytes;
            Simulator::Schedule(Seconds(wait), [=]() { Start(flow); });
            if (std::isfinite(stop))
                Simulator::Schedule(Seconds(std::max(stop - from, 0.0) + wait), [=]() { End(flow); });
        }
        flow->vehicle->motion->SetPosition(Vector(x - vx * wait, y - vy * wait, 0));
        flow->vehicle->motion->SetVelocity(Vector(vx, vy, 0));
    }

    void Cancel(int number)
    {
        Flow* flow = &flows[number];
        if (!flow->vehicle || flow->vehicle->gone)
            return;
        End(flow);
        flow->ended = -1;
        if (flow->sender->sending == flow)
            flow->sender->frameBytes = 0;
        flow->vehicle->gone = true;
        flow->vehicle->listening = nullptr;
    }

    void RunUntil(double seconds)
    {
        Simulator::Stop(Max(Seconds(seconds) - Simulator::Now(), Time(0)));
        Simulator::Run();
    }

    const Flow& Get(int number) { return flows[number]; }

  private:
    Ptr<PropagationLossModel> Loss()
    {
        if (s.hardRange)
            return CreateObjectWithAttributes<RangePropagationLossModel>(
                "MaxRange", DoubleValue(s.range));
        auto path = CreateObject<LogDistancePropagationLossModel>();
        path->SetPathLossExponent(s.exponent);
        path->SetReference(1, s.lossAtRangeDb - 10 * s.exponent * std::log10(s.range));
        auto fade = CreateObjectWithAttributes<NormalRandomVariable>(
            "Variance", DoubleValue(s.fadingDb * s.fadingDb));
        path->SetNext(CreateObjectWithAttributes<RandomPropagationLossModel>(
            "Variable", PointerValue(fade)));
        return path;
    }

    Radio* AddRadio(Cell& cell, double x, double y, double powerDbm)
    {
        radios.emplace_back();
        Radio* radio = &radios.back();
        radio->cell = &cell;
        Ptr<Node> node = CreateObject<Node>();
        radio->motion = CreateObject<ConstantVelocityMobilityModel>();
        radio->motion->SetPosition(Vector(x, y, 0));
        node->AggregateObject(radio->motion);

        YansWifiPhyHelper phy;
        phy.SetChannel(cell.channel);
        phy.Set("TxPowerStart", DoubleValue(powerDbm));
        phy.Set("TxPowerEnd", DoubleValue(powerDbm));
        phy.Set("CcaSensitivity", DoubleValue(s.sensitivityDbm));
        phy.SetPreambleDetectionModel(
            "ns3::ThresholdPreambleDetectionModel", "MinimumRssi", DoubleValue(s.sensitivityDbm));
        WifiMacHelper mac;
        mac.SetType("ns3::AdhocWifiMac", "QosSupported", BooleanValue(false));
        WifiHelper wifi;
        wifi.SetStandard(WIFI_STANDARD_80211p);
        wifi.SetRemoteStationManager(
            "ns3::ConstantRateWifiManager", "DataMode", StringValue(s.mode),
            "ControlMode", StringValue(s.mode), "NonUnicastMode", StringValue(s.mode),
            "RtsCtsThreshold", UintegerValue(s.rtsCts ? 0 : 65535));
        radio->device = DynamicCast<WifiNetDevice>(wifi.Install(phy, mac, node).Get(0));
        Listen(radio);
        if (s.beaconHz > 0)
            Simulator::Schedule(Seconds(phase->GetValue() / s.beaconHz), [=]() { Beacon(radio); });
        return radio;
    }

    void Listen(Radio* radio)
    {
        using Mpdu = Ptr<const WifiMpdu>;
        auto mac = radio->device->GetMac();
        mac->TraceConnectWithoutContext("AckedMpdu", Callback<void, Mpdu>([=](Mpdu mpdu) {
            Sent(radio, mpdu->GetPacket(), true);
        }));
        mac->TraceConnectWithoutContext("DroppedMpdu",
            Callback<void, WifiMacDropReason, Mpdu>([=](WifiMacDropReason, Mpdu mpdu) {
                Sent(radio, mpdu->GetPacket(), false);
            }));
        auto phy = radio->device->GetPhy();
        phy->TraceConnectWithoutContext("PhyTxEnd",
            Callback<void, Ptr<const Packet>>([=](Ptr<const Packet> packet) {
                if (radio->sending && radio->sending->broadcast)
                    Sent(radio, packet, true);
            }));
        phy->GetState()->TraceConnectWithoutContext("State",
            Callback<void, Time, Time, WifiPhyState>([=](Time, Time length, WifiPhyState state) {
                if (state == WifiPhyState::TX && radio->sending)
                    for (Flow* flow : Served(radio))
                        flow->airtime += length.GetSeconds();
            }));
        radio->device->SetReceiveCallback(NetDevice::ReceiveCallback(
            [=](Ptr<NetDevice>, Ptr<const Packet> packet, uint16_t protocol, const Address&) {
                if (protocol == DATA && radio->listening)
                    radio->listening->heard += packet->GetSize();
                return true;
            }));
    }

    void Beacon(Radio* radio)
    {
        if (radio->gone)
            return;
        // Nobody would notice a beacon at an idle station.
        if (radio->cell->active)
            radio->device->Send(Create<Packet>(s.beaconBytes), radio->device->GetBroadcast(), BEACON);
        // Without jitter, two hidden radios that collide once would collide every time.
        double period = phase->GetValue(0.9, 1.1) / s.beaconHz;
        Simulator::Schedule(Seconds(period), [=]() { Beacon(radio); });
    }

    void Start(Flow* flow)
    {
        Radio* sender = flow->sender;
        flow->active = true;
        sender->cell->active++;
        sender->turns.push_back(flow);
        if (flow->broadcast)
            flow->vehicle->listening = flow;
        Simulator::ScheduleNow([=]() { SendNext(sender); });
    }

    void End(Flow* flow)
    {
        if (!flow->active)
            return;
        flow->active = false;
        flow->ended = Simulator::Now().GetSeconds();
        flow->sender->cell->active--;
        auto& turns = flow->sender->turns;
        turns.erase(std::find(turns.begin(), turns.end(), flow));
    }

    // A radio has one frame with its MAC at a time, and serves its flows in turn.
    void SendNext(Radio* radio)
    {
        if (radio->sending || radio->turns.empty())
            return;
        Flow* flow = radio->sending = radio->turns.front();
        radio->turns.pop_front();
        radio->turns.push_back(flow);
        radio->frameBytes = std::ceil(std::min<double>(flow->left, s.payloadBytes));
        auto packet = Create<Packet>(radio->frameBytes);
        radio->frame = packet->GetUid();
        Radio* receiver = flow->up ? radio->cell->station : flow->vehicle;
        auto to = flow->broadcast ? radio->device->GetBroadcast() : receiver->device->GetAddress();
        radio->device->Send(packet, to, DATA);
    }

    std::deque<Flow*> Served(Radio* radio)
    {
        return radio->sending->broadcast ? radio->turns : std::deque<Flow*>{radio->sending};
    }

    // A frame that the MAC gave up on is sent again at the flow's next turn.
    void Sent(Radio* radio, Ptr<const Packet> packet, bool through)
    {
        if (!radio->sending || packet->GetUid() != radio->frame)
            return;
        for (Flow* flow : Served(radio))
            if (through && flow->active && (flow->left -= radio->frameBytes) <= 0)
                End(flow);
        radio->sending = nullptr;
        Simulator::ScheduleNow([=]() { SendNext(radio); });
    }

    Settings s;
    Ptr<UniformRandomVariable> phase;
    std::map<int, Cell> cells;
    std::map<int, Flow> flows;
    std::deque<Radio> radios;
};
} // namespace sefl
